"""Inputs that break similar tools. A case too small to be selected is put to the fit directly."""

from math import erfc

import numpy as np
import pytest

from stream_app import Selector
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.features import Feature
from stream_app.engine.data.rows import to_rows
from stream_app.engine.data.window import Window
from stream_app.engine.fitting.fitted_window import FittedWindow

X4, Y4 = [1, 2, 3, 4], [2, 4, 5, 9]


def line(*blocks):
    """Give the intercept and slope after each block of y, x, and perhaps more arguments."""
    model = FittedWindow(Window(100), SelectorSettings(algorithm=1), [Feature("x", (0.0,))])
    fits = []
    for y, x, *more in blocks:
        extra = dict(*more)
        model.write(to_rows(y, {"x": x, **extra.pop("features", {})}, **extra))
        solution = model.solve()
        fits.append((solution.intercept, float(solution.coefficients[0]), len(model.window)))
    return fits


def row_by_row(y, x):
    return line(*(([label], [value]) for label, value in zip(y, x, strict=True)))


def proposed(y, X, names=None, **settings):
    selector = Selector(**settings)
    selector.observe(y)
    return selector, selector.propose(X, names)


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=(4, 300))


def test_row_by_row_is_exactly_the_batch_fit():
    assert row_by_row(Y4, X4)[-1] == line((Y4, X4))[0] == pytest.approx((-0.5, 2.2, 4), rel=1e-14)


def test_extreme_offsets_and_scales():
    assert line(([1, 3, 5, 7, 9], 1.7e9 + np.arange(5)))[0][1] == pytest.approx(2, rel=1e-14)
    steep = line((range(4), 1e14 + 1e13 * np.arange(4)))[0]
    np.testing.assert_allclose(steep[:2], (-10, 1e-13), rtol=1e-14)
    assert line((Y4, np.multiply(X4, 1e-30)))[0][1] == pytest.approx(2.2e30, rel=1e-14)


@pytest.mark.parametrize("scale", [1e-30, 1e-200, 1e140])
def test_a_scaled_column_has_the_same_p_value(scale):
    x, y = np.tile(X4, 10), np.tile(Y4, 10)
    plain, scaled = (proposed(y, x * factor, "x") for factor in (1, scale))
    np.testing.assert_allclose(scaled[1].p_value, plain[1].p_value, rtol=1e-6)
    assert scaled[0].coefficients["x"] * scale == pytest.approx(2.2, rel=1e-13)


def test_no_nan_while_a_feature_is_constant():
    fits = row_by_row([1, 2, 3, 5, 6, 7], [0, 0, 0, 1, 1, 1])
    assert np.isfinite(fits).all()
    assert fits[-1] == pytest.approx((2, 4, 6))


def test_a_row_with_no_label_is_left_out_and_counted():
    y = [2, 4, np.nan, 9]
    assert line((y, X4))[0][1] == pytest.approx(2.357, abs=1e-3)
    selector = Selector()
    selector.observe(y, {"x": X4})
    assert (selector.rows, selector.unlabelled) == (3, 1)


def test_rows_delivered_again_count_once():
    fits = line((Y4, X4, {"ids": range(4)}), (Y4[2:], X4[2:], {"ids": [2, 3]}))
    assert fits[-1] == pytest.approx((-0.5, 2.2, 4))


def test_nulls_in_unused_columns_drop_no_row():
    unused = {"u": [None, 1, 1, 1], "v": [1, None, 1, 1]}
    assert line((Y4, X4, {"features": unused}))[0] == pytest.approx((-0.5, 2.2, 4))


def test_a_strong_negative_predictor_beats_a_weak_positive_one(noise):
    weak, strong, error, _ = noise
    selector, _ = proposed(0.05 * weak - strong + error, {"weak": weak, "strong": strong})
    assert selector.selected == ["strong"]
    assert selector.coefficients["strong"] < 0


def test_copies_constants_and_nulls_are_skipped_for_free(noise):
    x, error, *_ = noise
    columns = {
        "x": x,
        "copy": x,
        "double": 2 * x,
        "single precision": x.astype(np.float32),
        "constant": np.full(300, 0.1),
        "constant but for rounding": np.tile([0.3, 0.1 + 0.2], 150),
        "one word": ["a"] * 300,
        "null": [None] * 300,
        "nearly null": [*x[:5], *[None] * 295],
    }
    selector, verdicts = proposed(x + error, columns)
    assert list(verdicts.code) == [
        "significant",
        *["redundant"] * 3,
        *["constant"] * 3,
        "all_missing",
        "too_few_values",
    ]
    assert set(verdicts.wealth) == {0.1}
    assert (selector.selected, selector.tested) == (["x"], 1)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_after_an_exact_fit_candidates_are_skipped(noise, offset):
    selector, verdicts = proposed(2 * noise[0] + offset, noise.T, leak_r2=None)
    assert list(verdicts.code) == ["significant", *["exact_fit"] * 3]
    assert np.isfinite([verdicts.bid, verdicts.p_value, verdicts.wealth]).all()
    assert selector.r_squared == pytest.approx(1)


def test_nothing_selected_and_everything_selected(noise):
    empty = Selector()
    assert (empty.coefficients, empty.intercept, empty.r_squared) == ({}, 0, 0)
    assert empty.propose_fields("x").code[0] == "too_few_rows"
    nothing, _ = proposed(noise[0], noise[1:].T)
    assert (nothing.selected, nothing.intercept) == ([], pytest.approx(noise[0].mean()))
    everything, _ = proposed(noise.sum(axis=0), noise[1:].T)
    assert len(everything.coefficients) == 3


def test_orthogonal_columns_with_an_offset_have_a_vif_of_one(noise):
    a, b = np.tile([11, 11, 9, 9], 75), np.tile([11, 9, 11, 9], 75)
    y = a + 0.1 * b + noise[0]
    _, verdicts = proposed(y, {"a": a, "b": b}, test="paper")
    residual = y - np.polyval(np.polyfit(a, y, 1), a)
    t = (b - 10) @ residual / np.sqrt(300 * (residual @ residual) / 298)
    assert verdicts.p_value[1] == pytest.approx(erfc(abs(t) / 2**0.5), rel=1e-9)


def test_a_number_and_its_text_are_one_level(noise):
    selector, verdicts = proposed(
        np.tile([0, 0, 2, 2], 75) + noise[0], {"c": ["x", "x", 7, "7"] * 75}
    )
    assert list(selector.coefficients) == ["c=x", "c is other"]
    assert "read as a category, because it holds the text 'x'" in verdicts.reason[0]


def test_none_is_a_level_and_na_is_missing(noise):
    values = ["Brick", "Brick", "None", "NA"] * 75
    selector, _ = proposed(np.tile([0, 0, 2, 5], 75) + noise[0], {"c": values})
    assert list(selector.coefficients) == ["c=None", "c is other", "c is missing"]


@pytest.mark.parametrize(
    ("y", "code", "words"),
    [
        (np.arange(29), "too_few_rows", "it has 29, and a test needs 30"),
        (np.arange(300) < 9, "too_few_positives", "Too few positives"),
        (np.arange(300) >= 9, "too_few_positives", "Too few positives"),
        (np.zeros(300), "constant_target", "needs 10 positives"),
    ],
)
def test_too_little_to_test_on_costs_nothing(y, code, words):
    selector, verdicts = proposed(y, np.arange(len(y)))
    assert (verdicts.status[0], verdicts.code[0], selector.wealth) == ("skipped", code, 0.05)
    assert words in verdicts.reason[0]


def test_a_long_constant_column_is_accepted_once_it_varies(noise):
    selector = Selector()
    selector.observe(np.random.default_rng(1).normal(size=17_000), {"x": np.ones(17_000)})
    assert selector.propose_fields("x").code[0] == "constant"
    selector.observe(noise[0] + noise[1], {"x": 1 + noise[0]})
    assert selector.propose_fields("x").status[0] == "accepted"


@pytest.mark.parametrize("start", [1, 1.7e9, 1.7e12])
def test_an_id_or_timestamp_is_still_a_candidate(noise, start):
    selector, _ = proposed(np.arange(300) / 50 + noise[0], start + np.arange(300), "id")
    assert selector.coefficients == pytest.approx({"id": 0.02}, rel=0.1)


def test_nothing_is_dropped_when_no_row_is_complete(noise):
    X = noise[1:].T.copy()
    X[np.arange(300), np.arange(300) % 3] = np.nan
    selector, verdicts = proposed(noise.sum(axis=0), X)
    assert len(selector.selected) == 3
    assert set(verdicts.rows) == {300}
