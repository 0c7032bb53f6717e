import pytest

from tests.service.harness import Service

# These need Chromium, so `make test-tools` names them and `make test` leaves them out.
collect_ignore = ["browser"]


@pytest.fixture(scope="session")
def site(servers, tmp_path_factory):
    """One worker that wants a token. Tests share it, so give each model a name of its own."""
    with Service(servers, tmp_path_factory.mktemp("site")) as shared:
        shared.environment["STREAM_APP_HTTP_TOKEN"] = "sesame"
        shared.start_worker()
        yield shared
