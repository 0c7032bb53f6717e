"""Whether a Redis can keep the service's state. The checks write nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from redis import exceptions

from stream_app.adapters.findings import CheckResult
from stream_app.adapters.redis_connection import Primaries, RedisLayout, ask_sentinel, greet
from stream_app.adapters.redis_errors import Unusable, reaching
from stream_app.adapters.redis_store import lease_key
from stream_app.adapters.redis_url import RedisAddress, RedisUrl, read_url
from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings

_OLDEST = 7
_NEARLY_FULL = 0.9
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SILENCES = ("broken pipe", "closed", "eof", "reset", "timed out", "timeout")
_KINDS = {"single": "one server", "cluster": "a cluster", "sentinel": "the sentinels' primary"}

# What the store runs beside scripts, with arguments of the right number. K stands for a key.
_COMMANDS = (
    *("EXEC", "EXISTS K", "HDEL K f", "HGET K f", "HGETALL K", "HINCRBY K f 0", "HKEYS K"),
    *("HLEN K", "HMGET K f", "HSET K f v", "MULTI", "TYPE K", "UNLINK K", "ZADD K 0 f"),
    *("ZRANGEBYSCORE K 0 0", "ZREM K f", "ZSCORE K f"),
)
# It does not declare `no-writes`, so Redis refuses it wherever it would refuse a commit.
_FORBIDDEN = """#!lua
local forbidden = {}
for _, line in ipairs(ARGV) do
  local call = {}
  for word in string.gmatch(line, '%S+') do call[#call + 1] = word == 'K' and KEYS[2] or word end
  local known, allowed = pcall(redis.acl_check_cmd, unpack(call))
  if known and not allowed then forbidden[#forbidden + 1] = call[1] end
end
return forbidden
"""


def examine_redis(settings: Settings) -> list[CheckResult]:
    """Report each problem, and raise none."""
    try:
        url = read_url(settings.redis_url)
        _check_files(url)
    except InputError as error:
        return [CheckResult("error", "Redis", str(error))]
    keys = defaultdict[RedisAddress, list[str]](list)
    try:
        with closing(Primaries(url)) as primaries:
            layout = primaries.layout()
        for key in (lease_key(settings.topic_prefix, n) for n in range(settings.partitions)):
            keys[layout.locate(key)].append(key)
    except Outage as error:
        return [_failure("Redis", error, _how_to_reach(url, error))]
    results = [] if url.service is None else [_sentinels(url, url.service)]
    for address in layout.primaries:
        results += _primary(url, layout, address, keys[address])
    return list(dict.fromkeys(results))


def _check_files(url: RedisUrl) -> None:
    for name in _TLS_FILES:
        try:
            if name in url.options:
                Path(url.options[name]).open("rb").close()
        except OSError as error:
            raise InputError(
                f"the file that `{name}` names in `redis_url` cannot be read: {error.strerror}"
            ) from None


def _failure(subject: str, error: Outage, advice: str = "") -> CheckResult:
    message = str(error).removeprefix("redis: ")
    if isinstance(error, Unusable):
        return CheckResult("error", subject, message)
    return CheckResult("unreachable", subject, message + advice)


def _has_tls(url: RedisUrl) -> bool:
    return "SSL" in getattr(url.options.get("connection_class"), "__name__", "")


def _how_to_reach(url: RedisUrl, error: Outage) -> str:
    # A server that disagrees about TLS closes the connection, or says nothing.
    if any(sign in str(error).lower() for sign in _SILENCES):
        other = (
            "no TLS, begin it with redis; if it wants a client certificate, add `ssl_certfile`"
            if _has_tls(url)
            else "TLS, begin it with rediss"
        )
        return f". Check the address in `redis_url`. If the server has {other}"
    return ". Check that Redis runs, and the address in `redis_url`"


def _sentinels(url: RedisUrl, service: str) -> CheckResult:
    subject, problems = "Redis's sentinels", []
    for address in url.seeds:
        try:
            ask_sentinel(url, address, service)
        except Outage as error:
            problems.append(_failure(subject, error).message)
    if problems:
        advice = "Mend that, or take the sentinel out of `redis_url`"
        return CheckResult("warning", subject, f"{'; '.join(problems)}. {advice}")
    if len(url.seeds) == 1:
        message = "`redis_url` lists one sentinel; unless its name stands for several, list all"
        return CheckResult("warning", subject, message)
    return CheckResult("ok", subject, f"all {len(url.seeds)} know the primary")


def _primary(
    url: RedisUrl, layout: RedisLayout, address: RedisAddress, keys: Sequence[str]
) -> Iterator[CheckResult]:
    """Examine one primary, which holds the partitions with these keys."""
    client = url.client(address, brief=True)
    try:
        with reaching(address):
            facts = _facts(client)
            yield (version := _version(facts, address, _KINDS[layout.kind], tls=_has_tls(url)))
            if version.level == "ok" and keys:
                yield _access(client, address, keys)
        yield _eviction(facts, address)
        yield _persistence(facts, address)
        yield from _memory(facts, address)
        if layout.kind != "single":
            yield from _replicas(facts, address)
    except Outage as error:
        advice = f". The workers must reach this address, which {_KINDS[layout.kind]} has"
        result = _failure("Redis", error, "" if layout.kind == "single" else advice)
        yield result if keys else result._replace(level="warning")
    finally:
        client.connection_pool.disconnect()


def _facts(client: Any) -> dict[str, Any]:
    """Gather what the server will tell, under INFO's names. Hosts often forbid INFO or CONFIG."""
    facts: dict[str, Any] = {}
    if version := greet(client).get("version"):
        facts["redis_version"] = version
    with suppress(exceptions.ResponseError):
        config = client.config_get("maxmemory-policy", "appendonly", "save")
        facts |= {name.replace("-", "_"): value for name, value in config.items()}
        if "appendonly" in config:
            facts["aof_enabled"] = config["appendonly"] == "yes"
    with suppress(exceptions.ResponseError):
        facts = client.info() | facts
    return facts


def _version(facts: dict[str, Any], address: RedisAddress, kind: str, *, tls: bool) -> CheckResult:
    version = str(facts.get("redis_version", "unknown"))
    major = version.split(".")[0]
    if major.isdigit() and int(major) < _OLDEST:
        message = f"Redis {_OLDEST} or later is needed, and {address} is {version}; upgrade it"
        return CheckResult("error", "Redis", message)
    how = f"{kind}, version {version}, {'with' if tls else 'without'} TLS"
    return CheckResult("ok", "Redis", f"signed in to {how}")


def _access(client: Any, address: RedisAddress, keys: Sequence[str]) -> CheckResult:
    subject = "Redis's permissions"
    try:
        with reaching(address):
            try:
                script = client.script_load(_FORBIDDEN)
                found = [client.evalsha(script, 2, key, f"{key}:head", *_COMMANDS) for key in keys]
            except exceptions.ResponseError as error:
                if "unknown command" in str(error):
                    raise Unusable(f"{address} runs no Lua scripts; turn scripting on") from None
                raise
    except Outage as error:
        return _failure(subject if isinstance(error, Unusable) else "Redis's writes", error)
    if forbidden := sorted({name.decode().lower() for each in found for name in each}):
        rule = " ".join(f"+{name}" for name in forbidden)
        message = f"the user in `redis_url` lacks commands on {address}; add `{rule}` to its ACL"
        return CheckResult("error", subject, message)
    return CheckResult("ok", subject, "it takes writes, and the user may run all that is needed")


def _eviction(facts: dict[str, Any], address: RedisAddress) -> CheckResult:
    subject, policy = "Redis's eviction", facts.get("maxmemory_policy")
    if policy is None:
        message = "Redis does not tell its `maxmemory-policy`; make sure that it is noeviction"
        return CheckResult("warning", subject, message)
    if policy.startswith("allkeys"):
        message = (
            f"Redis at {address} has maxmemory-policy {policy}, which would silently remove state; "
            "set it to noeviction"
        )
        return CheckResult("error", subject, message)
    return CheckResult("ok", subject, f"maxmemory-policy {policy} removes none of the state")


def _persistence(facts: dict[str, Any], address: RedisAddress) -> CheckResult:
    subject = "Redis's persistence"
    if facts.get("aof_enabled"):
        return CheckResult("ok", subject, "the append-only file is on")
    if "aof_enabled" not in facts:
        message = "Redis does not tell whether it keeps its data on disk; make sure that it does"
    else:
        loss = "all state" if facts.get("save") == "" else "all that it has not saved"
        message = (
            f"{address} has no append-only file, so a restart loses {loss}, and the workers must "
            "rebuild that from Kafka; set `appendonly yes`"
        )
    return CheckResult("warning", subject, message)


def _memory(facts: dict[str, Any], address: RedisAddress) -> Iterator[CheckResult]:
    used, most = facts.get("used_memory", 0), facts.get("maxmemory")
    if most and used > _NEARLY_FULL * most:
        message = (
            f"{address} uses {used / 2**20:,.0f} of {most / 2**20:,.0f} MiB, and verdicts stop "
            "when it is full; raise its `maxmemory`"
        )
        yield CheckResult("warning", "Redis's memory", message)


def _replicas(facts: dict[str, Any], address: RedisAddress) -> Iterator[CheckResult]:
    if facts.get("connected_slaves") == 0:
        message = f"{address} has no replica, so nothing can take over from it; add one"
        yield CheckResult("warning", "Redis's replicas", message)
    elif "connected_slaves" in facts:
        yield CheckResult("ok", "Redis's replicas", "a replica can take over")
