import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from stream_app.demo.booster import Booster


@pytest.mark.long
def test_it_predicts_new_rows_about_as_well_as_scikit_learn():
    random = np.random.default_rng(0)
    a, b, error = random.normal(size=(3, 8_000))
    kind = random.choice(list("pqrs"), len(a)).astype(object)
    y = np.sin(2 * a) + (a > 0) * (b > 0) + np.isin(kind, ["p", "r"]) + error / 2
    b[::10] = np.nan
    columns = {"a": a, "b": b, "kind": kind}
    ours = Booster({name: each[:6_000] for name, each in columns.items()}, y[:6_000])
    frame = pd.DataFrame(columns).astype({"kind": "category"})
    theirs = HistGradientBoostingRegressor(random_state=0).fit(frame[:6_000], y[:6_000])
    losses = [
        np.square(y - p)[6_000:].mean() for p in (ours.predict(columns), theirs.predict(frame))
    ]
    assert losses[0] < 1.1 * losses[1]
