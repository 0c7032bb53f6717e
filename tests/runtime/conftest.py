from types import SimpleNamespace

import numpy as np
import pytest

from tests.runtime.rig import Rig


@pytest.fixture
def data():
    """1,000 rows in which `a` and `b` matter and `noise` does not."""
    a, b, noise, error = np.random.default_rng(1).normal(size=(4, 1000))
    columns = {"a": a, "b": b, "noise": noise, "y": a + b + error, "ids": np.arange(1000)}
    return SimpleNamespace(**{name: column.tolist() for name, column in columns.items()})


@pytest.fixture
def rig(data):
    """A model that has all of those rows, which carry `a` and `noise`."""
    rig = Rig()
    rig.observe(ids=data.ids, y=data.y, features={"a": data.a, "noise": data.noise})
    return rig
