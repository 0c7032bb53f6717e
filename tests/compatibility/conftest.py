import uuid

import pytest
import redis

from stream_app.adapters.redis_store import RedisStore
from stream_app.settings import Settings
from tests.compatibility import story
from tests.compatibility.freeze import thaw
from tests.runtime.rig import Rig


@pytest.fixture(scope="session")
def frozen():
    return thaw(1)


@pytest.fixture
def wiped(frozen):
    """A worker that finds release 1's topics, and nothing in its store.

    Its clock is behind the sample's, so nothing falls due until a test moves it.
    """
    rig = Rig([story.MAPPING], **story.DEFAULTS)
    rig.load(frozen.before.topics)
    return rig


@pytest.fixture
def upgraded(wiped, frozen, servers):
    """A worker that finds release 1's topics, and its keys in a real Redis."""
    prefix = uuid.uuid4().hex
    with redis.Redis.from_url(servers.redis_url) as server:
        for key, values in frozen.hashes.items():
            server.hset(key.replace("stream-app", prefix, 1), mapping=values)
        for key, ranks in frozen.sorted_sets.items():
            server.zadd(key.replace("stream-app", prefix, 1), ranks)
    wiped.store = store = RedisStore(Settings(redis_url=servers.redis_url, topic_prefix=prefix))
    wiped.restart()
    wiped.load(frozen.before.topics)
    yield wiped
    store.close()
