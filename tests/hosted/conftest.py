import pytest

from tests.hosted.brokers import three_brokers


@pytest.fixture(scope="module")
def _brokers(tmp_path_factory):
    with three_brokers(tmp_path_factory.mktemp("brokers")) as started:
        yield started


@pytest.fixture
def brokers(_brokers):
    """Three brokers, all in good health."""
    _brokers.heal()
    return _brokers
