import pytest

from tests.service.registry import Registry
from tests.topics.writers import Writers


@pytest.fixture
def writers():
    with Registry() as server:
        yield Writers(server)
