"""The store on Redis. Each table is a hash, with a sorted set beside it if its keys have ranks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Fenced, Lease, Outage, TableWrite
from stream_app.settings import Settings

_TIMEOUT_SECONDS = 10
# Lua can unpack only so many values at once. It is even, so that pairs stay together.
_ARGUMENTS = 1000

_CLAIM = """#!lua
redis.call('HSET', KEYS[1], 'token', ARGV[1])
return redis.call('HGET', KEYS[1], 'revision') or '0'
"""

# Redis never rolls a script back. With `#!lua` it refuses one up front when memory is full or it is
# read-only, and everything else is checked here before the first write.
# KEYS: the lease, then a hash and a sorted set for each table.
# ARGV: token, revision, then for each command its name, key index, argument count and arguments.
_COMMIT = """#!lua
local lease = redis.call('HMGET', KEYS[1], 'token', 'revision')
local revision, expected = tonumber(lease[2] or 0), tonumber(ARGV[2])
if lease[1] ~= ARGV[1] then return 0 end
if revision == expected + 1 then return 1 end
if revision ~= expected then return 0 end
for i = 2, #KEYS do
  local kind = redis.call('TYPE', KEYS[i]).ok
  if kind ~= 'none' and kind ~= (i % 2 == 0 and 'hash' or 'zset') then
    return redis.error_reply('WRONGTYPE ' .. KEYS[i] .. ' holds a ' .. kind)
  end
end
local i = 3
while i <= #ARGV do
  local last = i + 2 + tonumber(ARGV[i + 2])
  redis.call(ARGV[i], KEYS[tonumber(ARGV[i + 1])], unpack(ARGV, i + 3, last))
  i = last + 1
end
redis.call('HINCRBY', KEYS[1], 'revision', 1)
return 1
"""

# KEYS: a hash and its sorted set. ARGV: the most bytes, or -1, and then the keys.
_GET = """#!lua flags=no-writes
local found, most, size = {}, tonumber(ARGV[1]), 0
local ranked = redis.call('EXISTS', KEYS[2]) == 1
for i = 2, #ARGV do
  local value = redis.call('HGET', KEYS[1], ARGV[i])
  if value then size = size + #value
  elseif ranked and redis.call('ZSCORE', KEYS[2], ARGV[i]) then value = '' end
  found[i - 1] = value
  if most >= 0 and size > most then break end
end
return found
"""


class RedisStore:
    def __init__(self, settings: Settings) -> None:
        self._prefix = settings.topic_prefix
        try:
            self._redis: Any = redis.Redis.from_url(
                settings.redis_url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=2,
                # Once, for a connection that Redis closed. Longer waits are the runtime's.
                retry=Retry(NoBackoff(), 1),
            )
        except ValueError:
            raise InputError(
                "`redis_url` must look like redis://[:password@]host:port/0, or rediss:// for TLS, "
                "with any special characters of the password percent-encoded"
            ) from None
        self._claim = self._redis.register_script(_CLAIM)
        self._commit = self._redis.register_script(_COMMIT)
        self._get = self._redis.register_script(_GET)

    def check(self) -> None:
        """Raise Outage if Redis does not answer, and InputError if it cannot be used as it is."""
        with _reaching():
            try:
                self._redis.ping()
            except (redis.AuthenticationError, redis.exceptions.NoPermissionError):
                raise InputError("Redis refused the user name or password in `redis_url`") from None
            except redis.ConnectionError as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise InputError(f"Redis's certificate is not trusted: {error}") from None
                raise
            try:
                info = self._redis.info()
            except redis.ResponseError:
                return  # Some hosts do not let clients read it.
        if info.get("maxmemory_policy", "noeviction").startswith("allkeys"):
            raise InputError(
                f"Redis has maxmemory-policy {info['maxmemory_policy']}, which would silently "
                "remove state; set it to noeviction"
            )
        if int(str(info.get("redis_version", "7")).split(".")[0]) < 7:
            raise InputError(f"Redis 7 or later is needed, and this is {info['redis_version']}")

    def close(self) -> None:
        self._redis.close()

    def claim(self, partition: int, token: str) -> Lease:
        with _reaching():
            return Lease(partition, token, int(self._claim([self._lease(partition)], [token])))

    def holds(self, lease: Lease) -> bool:
        with _reaching():
            token, revision = self._redis.hmget(self._lease(lease.partition), "token", "revision")
        return token == lease.token.encode() and int(revision or 0) == lease.revision

    def commit(self, lease: Lease, writes: Sequence[TableWrite]) -> Lease:
        keys = [self._lease(lease.partition)]
        arguments: list[Any] = [lease.token, lease.revision]

        def add(command: str, key: int, values: Sequence[Any]) -> None:
            for start in range(0, len(values), _ARGUMENTS):
                some = values[start : start + _ARGUMENTS]
                arguments.extend((command, key, len(some), *some))

        for write in writes:
            keys += [self._values(lease.partition, write.table)]
            keys += [self._ranks(lease.partition, write.table)]
            values, ranks = len(keys) - 1, len(keys)
            if write.clear:
                arguments.extend(("UNLINK", values, 0, "UNLINK", ranks, 0))
            add("HDEL", values, list(write.deletes))
            add("ZREM", ranks, list(write.deletes))
            add("HSET", values, [each for pair in write.puts.items() for each in pair])
            add("ZADD", ranks, [each for key, rank in write.ranks.items() for each in (rank, key)])
        with _reaching():
            if not self._commit(keys, arguments):
                raise Fenced
        return lease._replace(revision=lease.revision + 1)

    def note(self, partition: int, table: str, key: str, value: bytes | None) -> None:
        with _reaching():
            if value is None:
                self._redis.hdel(self._values(partition, table), key)
            else:
                self._redis.hset(self._values(partition, table), key, value)

    def get(
        self, partition: int, table: str, keys: Sequence[str], most_bytes: int | None = None
    ) -> list[bytes | None]:
        both = [self._values(partition, table), self._ranks(partition, table)]
        most = -1 if most_bytes is None else most_bytes
        with _reaching():
            return list(self._get(both, [most, *keys])) if keys else []

    def keys(self, partition: int, table: str) -> list[str]:
        with _reaching():
            return list(map(_text, self._redis.hkeys(self._values(partition, table))))

    def read(self, partition: int, tables: Sequence[str]) -> list[dict[str, bytes]]:
        with _reaching():
            together = self._redis.pipeline(transaction=len(tables) > 1)
            for table in tables:
                together.hgetall(self._values(partition, table))
            return [{_text(k): v for k, v in each.items()} for each in together.execute()]

    def size(self, partition: int, table: str) -> int:
        with _reaching():
            return int(self._redis.hlen(self._values(partition, table)))

    def ranked(self, partition: int, table: str, lowest: int, count: int) -> list[tuple[str, int]]:
        with _reaching():
            key = self._ranks(partition, table)
            found = self._redis.zrangebyscore(key, lowest, "+inf", 0, count, withscores=True)
        return [(_text(member), int(rank)) for member, rank in found]

    def _lease(self, partition: int) -> str:
        # The braces give all of a partition's keys one hash slot.
        return f"{{{self._prefix}:{partition}}}"

    def _values(self, partition: int, table: str) -> str:
        return f"{self._lease(partition)}:{quote(table, safe=':')}"

    def _ranks(self, partition: int, table: str) -> str:
        # No quoted name holds a "#".
        return f"{self._values(partition, table)}#ranks"


def _text(key: bytes) -> str:
    """A key that is no text is damaged, which its value's checksum will show."""
    return key.decode(errors="replace")


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, OSError) as error:
        raise Outage("redis", str(error) or type(error).__name__) from error
