"""Families and weights, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special

from stream_app import InputError, Selector
from stream_app.engine.batch import METHODS, select

ROWS = 3_000
GLM_FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def target(family, linear, rng):
    if family == "multinomial":
        utilities = np.array([linear, 0 * linear, -linear / 2]) + rng.gumbel(size=(3, len(linear)))
        return np.array(["cat", "dog", "eel"])[utilities.argmax(axis=0)]
    if family == "binomial":
        return 1.0 * (rng.random(len(linear)) < special.expit(linear))
    return rng.poisson(np.exp(linear)) if family == "poisson" else rng.normal(linear)


def table(family, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROWS, 4))
    return target(family, X[:, 0] - X[:, 1] / 2 - 0.5, rng), X, rng


@pytest.mark.parametrize("family", GLM_FAMILIES)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_fit_is_the_weighted_maximum_likelihood(family, weighted):
    y, X, rng = table(family)
    w = rng.uniform(0.5, 4, ROWS) if weighted else np.ones(ROWS)
    selector = Selector(family=family, weight="w")
    selector.observe(y, {"w": w})
    selector.propose(X, list("abcd"))
    assert selector.selected == ["a", "b"]
    design = sm.add_constant(X[:, :2])
    expected = sm.GLM(y, design, GLM_FAMILIES[family], var_weights=w).fit(cov_type="HC0")
    # Both stop iterating at about eight digits.
    found = [selector.intercept, *selector.coefficients.values()]
    np.testing.assert_allclose(found, expected.params, rtol=1e-6)
    explained = 1 - expected.deviance / expected.null_deviance
    assert selector.r_squared == pytest.approx(explained, rel=1e-6)
    selector.upkeep.enrol()
    errors = [each.estimates.errors[0] for each in selector.upkeep.standings.values()]
    # Ours also take the larger of this and an error from 30 runs of rows, which is noisy.
    assert all(0.99 < ratio < 1.4 for ratio in errors / expected.bse[1:])


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_textbook_p_value_is_the_score_test(family):
    y, X, _ = table(family)
    selector = Selector(family=family, test="paper")
    selector.observe(y)
    selector.propose(X[:, :2])
    extra = X[:, 0] ** 2 + X[:, 2]
    fit = sm.GLM(y, sm.add_constant(X[:, :2]), GLM_FAMILIES[family]).fit()
    statistic = fit.score_test(exog_extra=extra[:, None])[0].item()
    dispersion = np.sum((y - fit.mu) ** 2) / np.sum(fit.family.variance(fit.mu))
    expected = special.chdtrc(1, statistic / dispersion * fit.df_resid / ROWS)
    assert selector.propose(extra).p_value[0] == pytest.approx(expected, rel=1e-5)


def test_a_multinomial_fit_is_one_softmax():
    y, X, _ = table("multinomial")
    selector = Selector(family="multinomial")
    selector.observe(y)
    selector.propose(X, list("abcd"))
    assert selector.selected == ["a", "b"]
    codes = np.unique(y, return_inverse=True)[1]
    expected = sm.MNLogit(codes, sm.add_constant(X[:, :2])).fit(disp=False).params
    ours = selector.coefficients
    against_first = [
        [ours[f"{term} [{label}]"] - ours[f"{term} [cat]"] for label in ("dog", "eel")]
        for term in ("intercept", "a", "b")
    ]
    np.testing.assert_allclose(against_first, expected, rtol=1e-5)


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial"])
def test_transforms_of_the_true_predictor_stay_out_where_least_squares_takes_them(family):
    rng = np.random.default_rng(1)
    x = rng.normal(size=20_000)
    y = target(family, 1.5 * x - 1.5, rng)
    candidates = {"x": x, "square": x**2, "cube": x**3, "size": np.abs(x)}
    assert select(y, candidates, family=family, method="stream").selected == ["x"]
    numbers = y == "dog" if family == "multinomial" else y
    assert len(select(numbers, candidates, method="stream").selected) > 1


@pytest.mark.parametrize("family", [*GLM_FAMILIES, "multinomial"])
@pytest.mark.parametrize("method", METHODS)
def test_select_predicts_on_the_targets_scale(family, method):
    y, X, rng = table(family)
    found = select(y, X, family=family, method=method, sample_weight=rng.uniform(1, 2, ROWS))
    assert found.selected[:2] == ["x0", "x1"]
    marks = y[:, None] == found.classes if family == "multinomial" else y
    np.testing.assert_allclose(found.predict(X).mean(axis=0), marks.mean(axis=0), atol=0.03)


def test_two_named_classes_are_the_same_as_0_and_1():
    y, X, _ = table("binomial")
    named = select(np.where(y, "yes", "no"), X, family="binomial")
    assert named.classes == ["no", "yes"]
    assert named.coefficients == select(y, X, family="binomial").coefficients


def test_a_stray_label_is_left_out_and_a_third_class_is_an_error():
    y, X, _ = table("binomial")
    labels = np.where(y, "yes", "no").astype(object)
    labels[7:9] = "yse", "Yes"
    selector = Selector(family="binomial")
    selector.observe(labels)
    assert selector.propose(X[:, 0]).rows[0] == ROWS - 1
    selector.observe(["maybe"] * 100)
    wealth = selector.wealth
    with pytest.raises(InputError, match="'y' at index 7: 'yse' is a third class, beside 'no' and"):
        selector.propose(np.arange(ROWS + 100.0))
    assert selector.wealth == wealth


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_a_column_that_separates_the_classes_is_held_as_a_leak(family):
    y, X, _ = table(family)
    selector = Selector(family=family)
    selector.observe(y)
    codes = np.unique(y, return_inverse=True)[1]
    assert list(selector.propose({"copy": codes, "a": X[:, 0]}).status) == ["held", "accepted"]
    assert selector.release("copy").status[0] == "accepted"
    assert selector.propose(X[:, 1]).code[0] == "exact_fit"
    assert np.isfinite(list(selector.coefficients.values())).all()


def test_rows_of_no_weight_are_not_there_and_the_weights_scale_is_nothing():
    y, X, rng = table("poisson")
    w = rng.integers(0, 3, ROWS)
    whole = select(y, X, family="poisson", sample_weight=w)
    part = select(y[w > 0], X[w > 0], family="poisson", sample_weight=1024 * w[w > 0])
    assert whole.rows == part.rows
    assert whole.coefficients == part.coefficients
    assert "a weight of 0" in whole.warnings[0]


@pytest.mark.parametrize(
    ("settings", "y", "fields", "message"),
    [
        ({"family": "poisson"}, [1, -1], {}, r"'y' at index 1 \(row 'b'\): a count .* not -1"),
        ({"family": "binomial"}, [1, 2], {}, "'y' at index 1.*between 0 and 1.* not 2"),
        ({"family": "multinomial"}, [1, 0.5], {}, "'y' at index 1.*whole number"),
        ({}, [1, "cat"], {}, "'y' at index 1.*not 'cat'; classes need the family"),
        ({"weight": "w"}, [1, 0], {"w": [1, -2]}, "'w' at index 1.*a weight .* not -2"),
        ({"weight": "w"}, [1, 0], {"w": [1, "lots"]}, "'w' at index 1.*not 'lots'"),
        ({"family": "binomial", "baseline": "p"}, [1, 0], {"p": [1, 3]}, "'p' at index 1.*not 3"),
        ({"family": "poisson", "baseline": "p"}, [1, 0], {"p": [0, -1]}, "'p' at index 1.*not -1"),
    ],
)
def test_a_bad_value_names_its_field_and_row_and_nothing_is_stored(settings, y, fields, message):
    selector = Selector(**settings)
    with pytest.raises(InputError, match=message):
        selector.observe(y, fields, ids=["a", "b"])
    assert selector.rows == 0


def test_settings_that_the_windows_rows_break_are_refused():
    selector = Selector()
    selector.observe([1, -1])
    with pytest.raises(InputError, match="in the window, 'y' at index 1"):
        selector.reconfigure(Selector(family="poisson").settings)
    assert selector.settings.family == "gaussian"


@pytest.mark.parametrize(
    "setting",
    [{"family": "poisson"}, {"groups": ["user"]}, {"shape": "auto"}, {"min_gain": 0.1}],
)
def test_algorithm_1_refuses_with_the_command_that_moves_the_model(setting):
    with pytest.raises(InputError, match="stream-app configure MODEL algorithm=2"):
        Selector(algorithm=1, **setting)


def test_a_third_class_is_a_problem_from_its_update_until_it_leaves():
    selector = Selector(window=40, family="binomial")
    selector.observe(["cat", "dog"] * 20, ids=range(40))
    assert selector.problem is None
    selector.observe(["fox"], ids=[3])
    for _ in range(4):
        assert "third class" in selector.problem
        selector.observe(["cat"])
    assert selector.problem is None
    selector.observe(["owl"])
    assert "third class" in selector.problem
