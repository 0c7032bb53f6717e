"""Whatever follows an acceptance, the upkeep neither fails nor stores what JSON cannot hold."""

import json

import msgspec
import numpy as np
import pytest

from stream_app import Selector

_MISHAPS = (
    lambda rng, column: column,
    lambda rng, column: np.full(len(column), 7.0),
    lambda rng, column: column * 1e140,
    lambda rng, column: column * 1e-200,
    lambda rng, column: column + 1e15,
    lambda rng, column: (column > 2.5).astype(float),
    lambda rng, column: np.where(rng.random(len(column)) < 0.01, 1e150, column),
    lambda rng, column: np.where(rng.random(len(column)) < 0.98, np.nan, column),
    lambda rng, column: np.full(len(column), np.nan),
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(24, 36))
def test_degenerate_streams(seed):
    rng = np.random.default_rng(seed)
    window = int(rng.choice([45, 300, 700]))
    selector = Selector(window, leak_r2=None)
    for step in range(12):
        a, b, c, noise = rng.normal(size=(4, int(rng.integers(window, 2 * window))))
        columns = [3 * a + b + 2 * (c > 0) + noise * (step % 5 != 4), a, b, c.round()]
        if step:
            columns = [
                _MISHAPS[rng.integers(len(_MISHAPS)) * (rng.random() < 0.4)](rng, each)
                for each in columns
            ]
        y, *features = columns
        selector.observe(y, dict(zip("abc", features, strict=True)), times=rng.random(len(y)))
        if step % 4 == 0:
            selector.propose_fields(["a", "b", "c"], categorical="c")
            selector.propose_expression("square", "a * a + a")
        json.dumps(msgspec.to_builtins(selector.snapshot()), allow_nan=False)
    assert selector.accepted
    assert set(selector.confirmed) <= set(selector.selected)
