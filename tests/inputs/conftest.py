import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    """600 rows in which y is 2a and noise, and z is nothing."""
    a, z, noise = rng.normal(size=(3, 600))
    return pd.DataFrame({"a": a, "z": z, "y": 2 * a + noise})
