"""The shortcuts for many features and for float32, neither of which may change a verdict."""

from functools import partial

import numpy as np
import pytest

from stream_app import Selector
from stream_app.engine import compiled
from stream_app.engine.config import SelectorSettings
from stream_app.engine.errors import InputError
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.inference.scoring import score
from stream_app.engine.investing import trial
from stream_app.engine.linalg.bands import Bands
from stream_app.engine.linalg.orthogonal import column_squares
from stream_app.engine.linalg.prefixes import Prefixes

ROWS, SELECTED = 1_600, 30


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def awkward_stream(rng):
    """Give a target, and 30 strong columns followed by some that a subsample would misjudge."""
    X = rng.normal(size=(ROWS, 400))
    X[: ROWS // 2, 0] = 0
    X[:, 1] = np.arange(ROWS) > ROWS - 300
    y = X[:, :SELECTED].sum(axis=1) + 3 * X[:, 1] + rng.normal(size=ROWS)
    X[:, 40::10] = rng.random(X[:, 40::10].shape) < 0.01
    X[ROWS // 16 :, 41::10] *= 1e-3
    X[:, 42::10] += 30 * X[:, [2]]
    X[:, 43::10] += 10.0 ** rng.uniform(0, 5, 36)
    X[:, 44::10] *= 10.0 ** rng.uniform(-25, 25, 36)
    y += 0.1 * X[:, 45::30].sum(axis=1) + X[:, 50] + 0.2 * (X[:, 52] - 30 * X[:, 2])
    X[:, 66], X[:, 67], X[:, 68], X[-20:, 69] = X[:, 3] - X[:, 4], 0.1, 0, np.nan
    return y, X


def proposed(y, blocks, **settings):
    selector = Selector(test="paper", **settings)
    selector.observe(y)
    return [verdict for block in blocks for verdict in selector.propose(block)]


def outcomes(verdicts):
    return [(v.code, v.bid, v.wealth, v.p_value * (v.status == "accepted")) for v in verdicts]


@pytest.mark.parametrize("algorithm", [1, 2])
@pytest.mark.parametrize(
    ("dtype", "order", "rows"),
    [("float64", "F", ROWS), ("float64", "C", ROWS), ("float32", "C", ROWS), ("float32", "F", 700)],
)
def test_shortcuts_change_no_verdict(rng, monkeypatch, dtype, order, rows, algorithm):
    y, X = awkward_stream(rng)
    y, X = y[-rows:], X[-rows:].astype(dtype, order=order)
    whole = proposed(y, [X], algorithm=algorithm)
    split = proposed(y, np.split(X, [35, 36, 67, 200], axis=1), algorithm=algorithm)
    monkeypatch.setattr(trial, "score", lambda *arguments: score(*arguments[:-1]))
    exact = proposed(y, [X], algorithm=algorithm)
    assert outcomes(whole) == outcomes(split) == outcomes(exact)
    assert sum(v.status == "accepted" for v in exact) > SELECTED
    assert [v.status for v in whole[66:69]] == ["skipped"] * 3
    ordinary = np.array([[v.p_value for v in each[77::10]] for each in (whole, exact)])
    assert not np.allclose(*ordinary, rtol=1e-10), "no shortcut was taken"
    # 70 degrees of freedom give ρ to about 10%, and single precision leaves four digits.
    np.testing.assert_allclose(*ordinary, atol=0.15 if rows == ROWS else 1e-4)


@pytest.fixture(params=["bands", "prefixes", "prefixes on NumPy"])
def bound(request, monkeypatch):
    """Gives a fit's `unexplained`."""
    monkeypatch.setattr(compiled, "AVAILABLE", compiled.AVAILABLE and "NumPy" not in request.param)
    if request.param == "bands":
        return lambda basis: Bands(basis.vectors).unexplained
    return lambda basis: partial(basis.prefixes.unexplained, basis.vectors)


def test_the_bound_never_claims_more_than_is_unexplained(rng, bound):
    y, X = awkward_stream(rng)
    basis, X = Basis.of_target(y).extended(X[:, :SELECTED].T), X[:, 70:]
    design = basis.vectors.T
    unexplained = np.square(X - design @ np.linalg.lstsq(design, X)[0]).sum(axis=0)
    squares = np.square(X).sum(axis=0)
    estimate, means = bound(basis), X.mean(axis=0)
    assert np.isnan(estimate(X, means, squares, unexplained)).all()
    assert np.isfinite(estimate(X, means, squares, unexplained / 5)).mean() > 0.7


def test_rounding_in_single_precision_is_never_taken_for_something_unexplained(rng, bound):
    features = rng.normal(size=(SELECTED, 20_000))
    estimate = bound(Basis.of_target(rng.normal(size=20_000)).extended(features))
    X = features.T @ rng.normal(size=(SELECTED, 300)) * 10.0 ** rng.uniform(-30, 30, 300)
    squares = np.square(X).sum(axis=0)
    assert np.isnan(estimate(X, X.mean(axis=0), squares, 1e-20 * squares)).all()


def test_a_fit_that_grew_gives_the_bits_of_one_that_was_rebuilt(rng):
    y, X = rng.normal(size=ROWS), rng.normal(size=(ROWS, 90))
    sums = X[:, 40:], X[:, 40:].mean(axis=0), np.square(X[:, 40:]).sum(axis=0), np.arange(50) * 20.0
    fits = [Basis.of_target(y).extended(X[:, :26].T)]
    for column in X.T[26:36]:
        fits.append(fits[-1].extended(column[None]))
    # Earlier fits share their stack with later ones, and may be asked again.
    for fit in (*fits, fits[2], fits[-1]):
        fresh = Prefixes(*fit.vectors.shape).unexplained(fit.vectors, *sums)
        assert np.isfinite(fresh).all()
        np.testing.assert_array_equal(fit.prefixes.unexplained(fit.vectors, *sums), fresh)
        np.testing.assert_array_equal(fit.leverage, column_squares(fit.vectors))


@pytest.mark.parametrize("algorithm", [1, 2])
def test_the_newest_features_count_against_a_candidate(rng, algorithm):
    X = rng.normal(size=(ROWS, SELECTED + 3))
    # Nearly all of the last column is explained by the newest feature, and the rest matters.
    X[:, -1] = X[:, -2] + 0.02 * (rest := rng.normal(size=ROWS))
    y = X[:, :-1].sum(axis=1) + 0.2 * rest + rng.normal(size=ROWS)
    verdicts = proposed(y, [np.hstack((X, rng.normal(size=(ROWS, 20))))], algorithm=algorithm)
    assert {verdict.status for verdict in verdicts[: SELECTED + 3]} == {"accepted"}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_infinite_value_outside_the_bands_is_refused(rng, dtype):
    y, X = awkward_stream(rng)
    X[-1, [20 if dtype == "float32" else 307]] = np.inf
    with pytest.raises(InputError, match="x20" if dtype == "float32" else "x307"):
        proposed(y, [X.astype(dtype)])


def test_a_model_that_moves_to_another_algorithm_takes_its_shortcuts(rng):
    y, X = awkward_stream(rng)
    moved, older = Selector(test="paper"), Selector(test="paper", algorithm=1)
    for selector in (moved, older):
        selector.observe(y)
        selector.propose(X[:, :SELECTED])
    moved.reconfigure(older.settings)
    np.testing.assert_array_equal(
        moved.propose(X[:, 77::10]).p_value, older.propose(X[:, 77::10]).p_value
    )


def test_fits_that_extend_the_same_fit_stay_apart(rng):
    y, *columns = rng.normal(size=(7, 1, 100))
    shared = Basis.of_target(y[0])
    for column in columns[:4]:
        shared = shared.extended(column)
        one = shared.extended(columns[4])
        before = one.vectors.copy()
        other = shared.extended(columns[5])
        np.testing.assert_array_equal(one.vectors, before)
        assert not np.allclose(one.vectors, other.vectors)


def test_the_fit_that_a_proposal_leaves_is_kept_and_equals_a_rebuilt_one(rng, monkeypatch):
    y, X = awkward_stream(rng)
    X[::9, 5] = np.nan
    selector = Selector(test="paper")
    selector.observe(y)
    selector.propose(X[:, :SELECTED].astype(np.float32))
    rebuilt = FittedWindow(selector.window, SelectorSettings(), selector.features).basis()
    monkeypatch.setattr(Basis, "along", None)
    kept = selector._fitted.basis()
    assert len(kept.vectors) > SELECTED
    np.testing.assert_array_equal(kept.probes, rebuilt.probes)
