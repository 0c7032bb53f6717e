import os
import sys
from contextlib import ExitStack
from unittest.mock import patch

import pytest

from stream_app.local import LocalStack
from stream_app.local.servers import SINGLE_NODE_SETTINGS
from tests.faults.deployment import Deployment

# Below the broker's usual least, so that a takeover is quick. Needless ones are only more faults.
_SESSION_SECONDS = 3


@pytest.fixture(scope="session")
def stack():
    """Servers of these tests' own, since they stop and empty them."""
    lenient = {"group.min.session.timeout.ms": 1000}
    with patch.dict(SINGLE_NODE_SETTINGS, lenient), LocalStack(progress=None) as started:
        yield started


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    """Variables that spare each new worker from compiling its libraries again."""
    if not sys.dont_write_bytecode:
        return {}
    folder = str(tmp_path_factory.mktemp("bytecode"))
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}


@pytest.fixture
def deploy(stack, tmp_path, bytecode):
    """Make a deployment with no topics and no workers yet."""
    stack.redis.start()
    stack.kafka.start()
    with patch.dict(os.environ, bytecode), ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(
            Deployment(stack, tmp_path, session_seconds=_SESSION_SECONDS, **options)
        )
