import pytest

from tests.service.harness import Service


@pytest.fixture(scope="session")
def service(servers, tmp_path_factory):
    """One running worker that tests share, so give each model a name of its own."""
    with Service(servers, tmp_path_factory.mktemp("service")) as shared:
        shared.start_worker()
        yield shared


@pytest.fixture
def own_service(servers, tmp_path):
    """Topics and Redis keys of a test's own, with no worker yet."""
    with Service(servers, tmp_path) as own:
        yield own
