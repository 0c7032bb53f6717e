"""The sliding fit, against batch least squares and NIST's certified values."""

import numpy as np
import pytest
from statsmodels.datasets import longley

from stream_app import Selector
from stream_app.engine import compiled
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.features import Feature
from stream_app.engine.data.rows import to_rows
from stream_app.engine.data.window import Window
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.linalg.moments import moments_of
from stream_app.engine.linalg.sliding import SlidingSolver


@pytest.fixture(autouse=True, params=["as installed", "NumPy alone"])
def _arithmetic(request, monkeypatch):
    if request.param == "NumPy alone":
        monkeypatch.setattr(compiled, "AVAILABLE", False)


def batch_fit(X, y):
    """Give the intercept and coefficients, from an SVD of the standardised columns."""
    means, scales = X.mean(axis=0), X.std(axis=0)
    slopes = np.linalg.lstsq((X - means) / scales, y - y.mean())[0] / scales
    return [y.mean() - slopes @ means, *slopes]


def fit_of(selector):
    return [selector.intercept, *selector.coefficients.values()]


def model_of(names, window):
    return FittedWindow(
        Window(window), SelectorSettings(algorithm=1), [Feature(name, (0.0,)) for name in names]
    )


def test_200_000_badly_scaled_rows_with_outliers_that_have_left():
    rng = np.random.default_rng(0)
    scales, offsets = np.array([1e-9, 1, 1e9, 1e3]), np.array([0, 1e5, -1e11, 1.7e9])
    Z = rng.normal(size=(200_000, 4)) + rng.normal(size=(200_000, 1))
    X, y = Z * scales + offsets, Z @ [1, 2, 3, 4] + rng.normal(size=len(Z))
    outliers = rng.integers(20_000, 194_000, 60)
    X[outliers, rng.integers(0, 4, 60)], y[outliers[:20]] = 1e30, -1e25
    X[-5001], y[-5001] = 1e100, 1e100

    selector = Selector(window=5000, leak_r2=None)
    for start in range(0, len(y), 800):
        selector.observe(y[start : start + 800], X[start : start + 800])
        selector.propose_fields(["x3", "x2", "x1", "x0"] * (start == 4000))
        assert np.isfinite(fit_of(selector)).all()
    assert selector.selected == ["x3", "x2", "x1", "x0"]
    np.testing.assert_allclose(fit_of(selector), batch_fit(X[-5000:, ::-1], y[-5000:]), rtol=1e-8)


@pytest.mark.parametrize("start", [0, 505])
def test_longley(start):
    data = longley.load_pandas()
    model = model_of(data.exog.columns, window=16)
    # From 505, the 16 rows straddle two leaves.
    model.write(to_rows(np.zeros(start)))
    model.write(to_rows(data.endog, data.exog))
    solution = model.solve()
    # NIST Statistical Reference Datasets, linear least squares, Longley.
    certified = [
        -3482258.63459582,
        15.0618722713733,
        -0.358191792925910e-01,
        -2.02022980381683,
        -1.03322686717359,
        -0.511041056535807e-01,
        1829.15146461355,
    ]
    np.testing.assert_allclose([solution.intercept, *solution.coefficients], certified, rtol=1e-11)
    assert solution.r_squared == pytest.approx(0.995479004577296, rel=1e-13)


@pytest.mark.parametrize("offset", [0, 9e4, 1e8])
@pytest.mark.parametrize("apart", [1, 0.03, 1e-3, 1e-6])
def test_digits_are_kept_on_either_side_of_the_normal_equations_limits(apart, offset):
    rng = np.random.default_rng(5)
    a, b, c = rng.normal(size=(3, 3000))
    # On this grid the target is exact, and so the coefficients are known.
    X = np.round(np.column_stack([a, a + apart * b, c]) * 2**22) / 2**22 + offset
    model = model_of(["x0", "x1", "x2"], window=2500)
    model.write(to_rows(X @ [2, -3, 1], X))
    np.testing.assert_allclose(
        model.solve().coefficients, [2, -3, 1], rtol=max(1e-11, 1e-15 / apart)
    )


def test_a_part_of_the_window_and_of_the_features_has_its_own_moments():
    rng = np.random.default_rng(6)
    X = rng.normal(size=(4000, 3)) + 50
    X[rng.random(X.shape) < 1e-3] = np.nan
    model = model_of(["x0", "x1", "x2"], window=3000)
    model.write(to_rows(rng.normal(size=4000), X))
    design = model.design(["x2", "x0"], np.arange(100, 2700), to_fit=True)
    rows, means, gram = design.known_moments
    values = design.values
    np.testing.assert_allclose(means, values.mean(axis=1), rtol=1e-12)
    np.testing.assert_allclose(gram / rows, np.cov(values, bias=True), rtol=1e-10)


def test_corrected_rows_and_top_ups_reach_the_fit():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(5000, 2))
    y = X.sum(axis=1) + rng.normal(size=5000)
    selector = Selector()
    selector.observe(y, X, ids=range(5000))
    selector.propose_fields(["x0", "x1"])
    for row in (0, 700, 2048, 4999):
        before = fit_of(selector)
        y[row], X[row - 600, 1] = 50, -20
        selector.observe([50], ids=[row])
        selector.top_up("x1", [(row - 600) % 5000], [-20], correct=True)
        assert fit_of(selector) != before
        np.testing.assert_allclose(fit_of(selector), batch_fit(X, y), rtol=1e-10)


@pytest.mark.parametrize("summed", [True, False])
def test_new_rows_cost_the_same_reading_in_any_window(summed):
    values = np.random.default_rng(2).normal(size=(3, 120_000))
    read = []

    def reader(start, stop):
        read.append(stop - start)
        return values[:, start:stop]

    for window in (5_000, 100_000):
        fit = SlidingSolver(reader, (lambda *rows: moments_of(reader(*rows))) if summed else None)
        fit.solve(0, window)
        for first in range(1000, 20_000, 1000):
            read.clear()
            fit.solve(first, first + window)
            # The new rows, and a part of a leaf at each end.
            assert sum(read) <= 1000 + 2 * 512
        assert 0 < len(fit._moments if summed else fit._factors) <= 2 * window // 512


@pytest.mark.parametrize("fate", ["constant", "collinear", "absent"])
def test_a_selected_feature_that_degenerates_gets_no_weight(fate):
    rng = np.random.default_rng(3)
    a, b, c, noise = rng.normal(size=(4, 700))
    selector = Selector(window=700)
    selector.observe(a + b + c + noise, {"a": a, "b": b, "c": c})
    selector.propose_fields(["a", "b", "c"])
    later = {"constant": {"b": np.full(700, 0.1)}, "collinear": {"b": 3 * a + 1}, "absent": {}}
    y = 2 * a + 3 * c + noise  # An effect that changed its sign would be retired.
    selector.observe(y, {"a": a, "c": c, **later[fate]})
    expected = np.insert(batch_fit(np.column_stack([a, c]), y), 2, 0)
    np.testing.assert_allclose(fit_of(selector), expected, rtol=1e-10)
    assert selector.coverage["b"] == (fate != "absent")
    assert selector.propose(noise + b).status[0] == "accepted"


def test_missing_values_are_filled_with_the_mean_at_acceptance():
    rng = np.random.default_rng(4)
    x = rng.normal(size=1000) + np.repeat([5, 9], 500)
    y = x + rng.normal(size=1000)
    selector = Selector(window=500)
    selector.observe(y[:500], {"x": x[:500]})
    selector.propose_fields("x")
    gaps = rng.random(500) < 0.3
    selector.observe(y[500:], {"x": np.where(gaps, np.nan, x[500:])})
    filled = np.where(gaps, x[:500].mean(), x[500:])
    np.testing.assert_allclose(fit_of(selector), batch_fit(filled[:, None], y[500:]), rtol=1e-10)
