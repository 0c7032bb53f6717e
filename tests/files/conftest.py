import pytest

from stream_app.adapters.files import ReadOptions, read_table


@pytest.fixture
def read(tmp_path):
    """Save text or bytes under a name that tells nothing about the format, and read it."""

    def read(content, **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read
