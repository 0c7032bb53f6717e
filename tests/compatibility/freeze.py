"""Write what this commit stores and answers, as a release's sample.

python -m tests.compatibility.freeze RELEASE
"""

import lzma
import sys
from pathlib import Path

import msgspec
import redis

from stream_app.adapters.redis_store import RedisStore
from stream_app.local import LocalStack
from stream_app.runtime.directory import Directory
from stream_app.settings import Settings
from tests.compatibility import story, streams
from tests.runtime.rig import Rig, Stored

FOLDER = Path(__file__).parent


class Moment(msgspec.Struct):
    now: float
    topics: dict[str, list[Stored]]
    views: dict[str, dict]


class Frozen(msgspec.Struct):
    before: Moment
    hashes: dict[str, dict[str, bytes]]
    """Redis as it was then, by key."""
    sorted_sets: dict[str, dict[str, float]]
    exports: dict[str, bytes]
    after: Moment
    """What the release itself made of the events that follow."""
    traces: dict


def thaw(release):
    content = lzma.decompress((FOLDER / f"release-{release}.msgpack.xz").read_bytes())
    return msgspec.msgpack.decode(content, type=Frozen)


def moment(rig):
    topics = {place.topic: list(messages) for place, messages in rig.messages.items()}
    topics.pop("stream-app.snapshots", None)
    views = {view.model: msgspec.to_builtins(view) for view in Directory(rig.store, 1).models()}
    return Moment(rig.now, topics, views)


def freeze(redis_url):
    rig = Rig([story.MAPPING], **story.DEFAULTS)
    rig.store = RedisStore(Settings(redis_url=redis_url))
    rig.restart()
    exports = story.tell(rig)
    before, hashes, sorted_sets = moment(rig), {}, {}
    with redis.Redis.from_url(redis_url) as server:
        for key in sorted(server.keys()):
            if server.type(key) == b"hash":
                hashes[key.decode()] = {k.decode(): v for k, v in server.hgetall(key).items()}
            else:
                members = server.zrange(key, 0, -1, withscores=True)
                sorted_sets[key.decode()] = {member.decode(): rank for member, rank in members}
    story.carry_on(rig)
    return Frozen(before, hashes, sorted_sets, exports, moment(rig), streams.traces())


if __name__ == "__main__":
    with LocalStack() as stack:
        frozen = freeze(stack.redis_url)
    with (FOLDER / f"release-{sys.argv[1]}.msgpack.xz").open("xb") as file:
        file.write(lzma.compress(msgspec.msgpack.encode(frozen), preset=9 | lzma.PRESET_EXTREME))
