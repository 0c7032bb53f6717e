"""The store on Redis. Each table is a hash, with a sorted set beside it if its keys have ranks.

A failover may lose the last writes, and for a while two servers may both answer as the primary.
Two rules keep a commit from building on anything but the state that its lease describes:

- A token and a revision stand for one state. A token is claimed on one server only, and its owner
  gives it up after any commit in doubt. So "one revision ahead" can only be this same commit.
- Every read also fetches the lease, from the same server. If that is not the one this store was
  given, the lease is void from then on, even where a commit would still succeed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from stream_app.adapters.redis_connection import Primaries
from stream_app.adapters.redis_url import read_url
from stream_app.runtime.ports import Fenced, Lease, Skimmed, TableWrite
from stream_app.settings import Settings

# Lua can unpack only so many values at once. It is even, so that pairs stay together.
_ARGUMENTS = 1000
# No quoted name holds a "#".
_RANKS = "#ranks"
_LARGE_COMMIT_BYTES = 2**25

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
for _, call in ipairs({{'UNLINK'}, {'HDEL', ''}, {'ZREM', ''}, {'HSET', '', ''},
                       {'ZADD', '0', ''}, {'HINCRBY', '', '0'}}) do
  local known, allowed = pcall(redis.acl_check_cmd, call[1], KEYS[1], unpack(call, 2))
  if known and not allowed then
    return redis.error_reply('NOPERM the user may not run ' .. call[1])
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

# KEYS: the lease, a hash and its sorted set. ARGV: the most bytes, or -1, and then the keys.
_GET = """#!lua flags=no-writes
local found, most, size = {}, tonumber(ARGV[1]), 0
local ranked = redis.call('EXISTS', KEYS[3]) == 1
for i = 2, #ARGV do
  local value = redis.call('HGET', KEYS[2], ARGV[i])
  if value then size = size + #value
  elseif ranked and redis.call('ZSCORE', KEYS[3], ARGV[i]) then value = '' end
  found[i - 1] = value
  if most >= 0 and size > most then break end
end
return {redis.call('HMGET', KEYS[1], 'token', 'revision'), found}
"""

# KEYS: the lease, then a hash and a sorted set for each table. ARGV: the most bytes of each.
# One rank too many is enough to show that a sorted set is damaged.
_SKIM = """#!lua flags=no-writes
local function skim(hash, ranks, most)
  local size, values = redis.call('HLEN', hash), {}
  if size > 0 and (most == 0 or size > 2000) then return {size} end
  local keys = redis.call('HKEYS', hash)
  for i, key in ipairs(keys) do
    values[i] = redis.call('HGET', hash, key)
    most = most - #values[i]
    if most < 0 then return {size} end
  end
  return {size, keys, values,
          redis.call('ZRANGEBYSCORE', ranks, '-inf', '+inf', 'WITHSCORES', 'LIMIT', 0, size + 1)}
end
local found = {redis.call('HMGET', KEYS[1], 'token', 'revision')}
for i, most in ipairs(ARGV) do found[i + 1] = skim(KEYS[2 * i], KEYS[2 * i + 1], tonumber(most)) end
return found
"""


@dataclass
class _Grant:
    """The newest lease that this store was given on a partition."""

    token: str
    revision: int
    void: bool = False


def lease_key(prefix: str, partition: int) -> str:
    """All of a partition's keys begin so. The braces give them one hash slot."""
    return f"{{{prefix}:{partition}}}"


class RedisStore:
    def __init__(self, settings: Settings) -> None:
        self._prefix = settings.topic_prefix
        self._primaries = Primaries(read_url(settings.redis_url))
        self._grants: dict[int, _Grant] = {}

    def close(self) -> None:
        self._primaries.close()

    def claim(self, partition: int, token: str) -> Lease:
        key = self._lease(partition)
        revision = int(self._primaries.run(key, _script(_CLAIM, [key], [token]), repeatable=False))
        self._grants[partition] = _Grant(token, revision)
        return Lease(partition, token, revision)

    def holds(self, lease: Lease) -> bool:
        key = self._lease(lease.partition)
        token, revision = self._primaries.run(key, lambda r: r.hmget(key, "token", "revision"))
        same = token == lease.token.encode() and int(revision or 0) == lease.revision
        if not same:
            self._primaries.close()  # The lease may be on another server than this connection.
        return same and not self._grant_of(lease).void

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
        if sum(sum(map(len, write.puts.values())) for write in writes) > _LARGE_COMMIT_BYTES:
            # redis-py copies a command twice, unless some argument is a view.
            arguments[0] = memoryview(lease.token.encode())
        grant = self._grant_of(lease)
        if grant.void or not self._primaries.run(keys[0], _script(_COMMIT, keys, arguments)):
            self._primaries.close()
            raise Fenced
        grant.revision = lease.revision + 1
        return lease._replace(revision=lease.revision + 1)

    def note(self, partition: int, table: str, key: str, value: bytes | None) -> None:
        name = self._values(partition, table)
        command = ("HDEL", name, key) if value is None else ("HSET", name, key, value)
        self._primaries.run(name, lambda client: client.execute_command(*command))

    def get(
        self, partition: int, table: str, keys: Sequence[str], most_bytes: int | None = None
    ) -> list[bytes | None]:
        if not keys:
            return []
        names = [self._values(partition, table), self._ranks(partition, table)]
        most = -1 if most_bytes is None else most_bytes
        script = _script(_GET, [self._lease(partition), *names], [most, *keys])
        return list(self._witnessed(partition, script)[0])

    def keys(self, partition: int, table: str) -> list[str]:
        (found,) = self._fetch(partition, [("HKEYS", self._values(partition, table))])
        return list(map(_text, found))

    def read(self, partition: int, tables: Sequence[str]) -> list[dict[str, bytes]]:
        found = self._fetch(partition, [("HGETALL", self._values(partition, t)) for t in tables])
        return [{_text(key): value for key, value in each.items()} for each in found]

    def skim(self, partition: int, most_bytes: Mapping[str, int]) -> list[Skimmed]:
        keys = [self._lease(partition)]
        for table in most_bytes:
            keys += [values := self._values(partition, table), values + _RANKS]
        found = self._witnessed(partition, _script(_SKIM, keys, [*most_bytes.values()]))
        return [_skimmed(table, *each) for table, each in zip(most_bytes, found, strict=True)]

    def ranked(self, partition: int, table: str, lowest: int, count: int) -> list[tuple[str, int]]:
        lease, key = self._lease(partition), self._ranks(partition, table)

        def fetch(client: Any) -> Any:
            both = client.pipeline(transaction=False).hmget(lease, "token", "revision")
            return both.zrangebyscore(key, lowest, "+inf", 0, count, withscores=True).execute()

        (found,) = self._witnessed(partition, fetch)
        return [(_text(member), int(rank)) for member, rank in found]

    def _fetch(self, partition: int, commands: Sequence[tuple[str, str]]) -> list[Any]:
        """Run the commands as of one moment."""

        def fetch(client: Any) -> Any:
            # A Redis that is full refuses transactions, and one command needs none.
            together = client.pipeline(transaction=len(commands) > 1)
            together.hmget(self._lease(partition), "token", "revision")
            for command in commands:
                together.execute_command(*command)
            return together.execute()

        return self._witnessed(partition, fetch)

    def _witnessed(self, partition: int, read: Callable[[Any], Any]) -> list[Any]:
        """Do a read whose first result is the stored lease, and give the other results."""
        grant = self._grants.get(partition)
        least = grant.revision if grant else 0  # Another thread may commit during the read.
        (token, revision), *results = self._primaries.run(self._lease(partition), read)
        if grant is None or grant.void:
            return list(results)
        if token != grant.token.encode() or int(revision or 0) < least:
            grant.void = True
            self._primaries.close()
        return list(results)

    def _grant_of(self, lease: Lease) -> _Grant:
        grant = self._grants.get(lease.partition)
        # A later claim may have gone to another server, where it did not fence this lease.
        if grant is not None and grant.token != lease.token:
            return _Grant(lease.token, lease.revision, void=True)
        return grant or _Grant(lease.token, lease.revision)

    def _lease(self, partition: int) -> str:
        return lease_key(self._prefix, partition)

    def _values(self, partition: int, table: str) -> str:
        return f"{self._lease(partition)}:{quote(table, safe=':')}"

    def _ranks(self, partition: int, table: str) -> str:
        return self._values(partition, table) + _RANKS


def _skimmed(table: str, size: int, *read: list[bytes]) -> Skimmed:
    if not read:
        return Skimmed(size, None)
    keys, values, ranked = read
    puts = dict(zip(map(_text, keys), values, strict=True))
    ranks = {_text(key): int(float(r)) for key, r in zip(ranked[::2], ranked[1::2], strict=True)}
    return Skimmed(size, TableWrite(table, puts=puts, ranks=ranks))


def _text(key: bytes) -> str:
    """A key that is no text is damaged, which its value's checksum will show."""
    return key.decode(errors="replace")


def _script(source: str, keys: Sequence[str], arguments: Sequence[Any]) -> Callable[[Any], Any]:
    """redis-py loads the script if the server lacks it, as a new primary does."""
    return lambda client: client.register_script(source)(keys, arguments)
