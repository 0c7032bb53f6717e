"""`redis_url`, read into addresses and redis-py's options. No error here repeats any part of it."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from stream_app.engine.errors import InputError

_URL = re.compile(
    r"(?P<scheme>rediss?)(?P<sentinel>\+sentinel)?://(?P<user>[^/?#]*@)?(?P<hosts>[^/?#]*)"
    r"(?P<path>/[^?#@]*)?(?P<query>\?[^=@]*(?:=.*)?)?",
    re.IGNORECASE,
)
_FORMS = (
    "`redis_url` must look like redis://[:password@]host:port/0 or "
    "redis+sentinel://[:password@]host:port,host:port/NAME, with rediss for TLS, and with any "
    "special characters of the password percent-encoded"
)
_DEFAULTS = {"socket_timeout": 10, "socket_connect_timeout": 2, "protocol": 2}
_REDIS_PORT, _SENTINEL_PORT = 6379, 26379


class RedisAddress(NamedTuple):
    host: str
    port: int
    """It is 0 if `host` is the path of a Unix socket."""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else self.host


@dataclass(frozen=True)
class RedisUrl:
    seeds: tuple[RedisAddress, ...]
    """One server, some of a cluster's nodes, or the sentinels."""
    service: str | None
    """The name by which the sentinels know the primary."""
    options: dict[str, Any] = field(repr=False)
    sentinel_login: dict[str, str | None] = field(repr=False)

    @property
    def brief_options(self) -> dict[str, Any]:
        """For questions that any live server answers at once."""
        return self.options | {"socket_timeout": self.options["socket_connect_timeout"]}

    def client(self, address: RedisAddress, *, brief: bool = False) -> Any:
        """Give a client for one server. It connects when it is first used."""
        return _client(address, self.brief_options if brief else self.options)

    def sentinel(self, address: RedisAddress) -> Any:
        return _client(address, self.brief_options | self.sentinel_login | {"db": 0})


def read_url(text: str) -> RedisUrl:
    try:
        url = _read(text.strip())
    except ValueError:
        raise InputError(_FORMS) from None
    try:
        url.client(url.seeds[0]).connection_pool.make_connection()
    except (TypeError, ValueError, redis.RedisError):
        raise InputError(
            "`redis_url` has an option after its `?` that is misspelt or has a wrong value. Those "
            "that begin with `ssl_` need rediss://, and those with `sentinel_` redis+sentinel://"
        ) from None
    return url


def _read(text: str) -> RedisUrl:
    if text.startswith("unix://"):
        options = _options(text)
        return RedisUrl((RedisAddress(options.pop("path", ""), 0),), None, options, {})
    if (parts := _URL.fullmatch(text)) is None:
        raise ValueError
    path, service, port = parts["path"] or "", None, _REDIS_PORT
    if parts["sentinel"]:
        name, _, database = path[1:].partition("/")
        if not name:
            raise ValueError
        path, service, port = f"/{int(database or 0)}", unquote(name), _SENTINEL_PORT
    start, end = f"{parts['scheme'].lower()}://{parts['user'] or ''}", parts["query"] or ""
    seeds, hosts = [], parts["hosts"].split(",")
    if len(hosts) > 1 and not all(hosts):
        raise ValueError
    for host in hosts:
        options = _options(start + host + path + end)
        seeds.append(RedisAddress(options.pop("host", "localhost"), int(options.pop("port", port))))
        seeds[-1].host.encode("idna")  # A socket would raise this error only when it connects.
    names = ("username", "password") if service else ()
    login = {name: options.pop(f"sentinel_{name}", None) for name in names}
    return RedisUrl(tuple(seeds), service, options, login)


def _options(url: str) -> dict[str, Any]:
    return _DEFAULTS | dict(parse_url(url))  # type: ignore[no-untyped-call]


def _client(address: RedisAddress, options: dict[str, Any]) -> Any:
    place: dict[str, Any] = address._asdict() if address.port else {"path": address.host}
    # A second try must first ask where the primary is now, so redis-py makes none.
    place["retry"] = Retry(NoBackoff(), 0)
    return redis.Redis(connection_pool=redis.ConnectionPool(**options | place))
