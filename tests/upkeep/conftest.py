from tests.service.conftest import own_service  # noqa: F401
