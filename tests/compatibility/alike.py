"""Compare today's figures with those that a release gave, perhaps on another kind of CPU."""

import pytest

WORDS = ("reason", "note")
# Sums are taken in another order on another CPU. A rejection's p-value may come from single
# precision, and a collinear term's error from a ridge. A bid or a wealth is only a product.
_TOLERANCES = {"p_value": 1e-3, "error": 1e-3, "bid": 1e-12, "wealth": 1e-12}
_TOLERANCE = 1e-6


def assert_alike(now, then, ignoring=WORDS, path=()):
    """Today's value must have all that the release's had. It may have more fields."""
    if isinstance(then, dict):
        for key in then.keys() - set(ignoring):
            assert key in now, (*path, key)
            assert_alike(now[key], then[key], ignoring, (*path, key))
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_alike(*pair, ignoring, (*path, index))
    elif isinstance(then, float):
        field = [key for key in path if isinstance(key, str)][-1]
        least = 0 if field in _TOLERANCES else 1e-9
        near = pytest.approx(then, rel=_TOLERANCES.get(field, _TOLERANCE), abs=least)
        assert now == near, (path, now, then)
    else:
        assert now == then, path
