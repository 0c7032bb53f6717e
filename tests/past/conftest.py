import pytest

from stream_app.engine.past import lookup, track
from stream_app.runtime.model import past


@pytest.fixture(scope="module")
def small_pages():
    """So that a few hundred rows fill many pages and epochs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(track, "PAGE", 4)
        patch.setattr(past, "PAGE", 4)
        patch.setattr(lookup, "PAGE_CELLS", 24)
        yield
