"""redis-py's errors as outages that name the server and the cause, and hold no secret."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis import exceptions

from stream_app.runtime.ports import Outage

# The cluster's errors, and a few others, do not descend from RedisError.
REDIS_ERRORS: tuple[type[Exception], ...] = (
    OSError,
    *(
        kind
        for kind in vars(exceptions).values()
        if isinstance(kind, type) and issubclass(kind, Exception)
    ),
)

_LOGIN = "Redis refused the user name or password in `redis_url`"
# By a piece of the server's or OpenSSL's message.
_REFUSALS = {
    "CERTIFICATE_VERIFY_FAILED": (
        "Redis's certificate is not trusted; name its authority's file with `?ssl_ca_certs=FILE` "
        "in `redis_url`, and use a host name that the certificate has"
    ),
    "CERTIFICATE_REQUIRED": (
        "Redis wants a client certificate; add `?ssl_certfile=FILE&ssl_keyfile=FILE` to `redis_url`"
    ),
    "NO_CERTIFICATE_OR_CRL_FOUND": "`ssl_ca_certs` in `redis_url` must name a certificate in PEM",
    "PEM lib": "`ssl_certfile` and `ssl_keyfile` in `redis_url` must name files in PEM",
    "WRONG_VERSION_NUMBER": "Redis does not speak TLS on this port; begin `redis_url` with redis",
    "not allowed in cluster mode": "A Redis Cluster has only database 0; end `redis_url` with /0",
    "DB index is out of range": "Redis has no database of the number in `redis_url`; use /0",
    "protected mode": "Redis is in protected mode; give it a password, and put that in `redis_url`",
}
# By the error's class, since redis-py takes the code off these messages.
_HINDRANCES = {
    exceptions.ReadOnlyError: (
        "It is a replica. Unless a failover is under way, point `redis_url` at the primary"
    ),
    exceptions.OutOfMemoryError: "It is full; raise its `maxmemory`",
    exceptions.AskError: "The cluster is moving these keys to another node",
    exceptions.TryAgainError: "The cluster is moving these keys to another node",
}


class Unusable(Outage):
    """Redis is there, and will not do until somebody changes it or `redis_url`."""

    def __init__(self, message: str) -> None:
        super().__init__("redis", message)


@contextmanager
def reaching(place: object) -> Iterator[None]:
    try:
        yield
    except Outage:
        raise
    except REDIS_ERRORS as error:
        raise as_outage(error, place) from None


def as_outage(error: BaseException, place: object) -> Outage:
    """Raise it `from None`, since a server may repeat a command's arguments in its error."""
    if isinstance(error, exceptions.RedisClusterException) and error.__cause__:
        error = error.__cause__
    said = str(error).partition(", with args beginning")[0].rstrip(". ") or type(error).__name__
    if isinstance(error, exceptions.AuthenticationError) or "without any password" in said:
        return Unusable(f"{_LOGIN} (at {place})")
    if isinstance(error, exceptions.NoPermissionError):
        return Unusable(f"{place}: {said}; docs/redis.md has the ACL rule that a worker needs")
    for sign, advice in _REFUSALS.items():
        if sign in said:
            return Unusable(f"{advice} (at {place}: {said})")
    for kind, advice in _HINDRANCES.items():
        if isinstance(error, kind):
            return Outage("redis", f"{place}: {said}. {advice}")
    return Outage("redis", said if str(place) in said else f"{place}: {said}")
