"""Candidates judged beside a deployed model, and what becomes of them once it has them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from stream_app import InputError, Selector
from stream_app.engine.batch import METHODS, select
from stream_app.engine.data.window import Window

ROWS = 4_000
DEPLOYED = {"baseline": "score", "baseline_inputs": ["age", "plan"], "window": ROWS}


def rows(rng, count=ROWS, family="binomial", effect=0.6, shipped=False):
    """The deployed model knows age, plan and a third input that is not listed. It lacks `new`."""
    age, unlisted, new = rng.normal(size=(3, count))
    plan = rng.choice(["free", "paid", "team"], count)
    known = np.sin(age) + (plan == "paid") + unlisted / 2 - 1
    linear, score = known + effect * new, known + shipped * 0.6 * new
    fields = {"age": age, "plan": plan, "new": new, "unlisted": unlisted}
    if family == "gaussian":
        return rng.normal(linear), fields | {"score": score}
    if family == "poisson":
        return rng.poisson(np.exp(linear)), fields | {"score": np.exp(score)}
    if family == "binomial":
        return rng.random(count) < special.expit(linear), fields | {"score": special.expit(score)}
    utilities = np.array([linear, 0 * linear, -linear]) + rng.gumbel(size=(3, count))
    chances = special.softmax([score, 0 * score, -score], axis=0)
    labels = np.array(["a", "b", "c"])
    return labels[utilities.argmax(axis=0)], fields | {
        f"score.{label}": chance for label, chance in zip(labels, chances, strict=True)
    }


def observed(y, fields, family="binomial", **settings):
    selector = Selector(family=family, **DEPLOYED | settings)
    selector.observe(y, fields)
    return selector


FAMILIES = ["gaussian", "binomial", "poisson", "multinomial"]


@pytest.mark.parametrize("family", FAMILIES)
def test_only_what_the_deployed_model_lacks_is_accepted(family):
    y, fields = rows(np.random.default_rng(0), family=family)
    selector, age = observed(y, fields, family), fields["age"]
    echoes = {"exp": np.exp(age), "square": age**2, "old": age > 2.2, "band": np.abs(age) < 0.3}
    assert (selector.propose(2 * age + 1).code[0], selector.wealth) == ("echo", 0.05)
    assert "accepted" not in selector.propose(echoes).status
    verdicts = selector.propose_fields(["age", "unlisted", "new"])
    assert verdicts.code[0] == "reserved"
    assert selector.selected == ["new"]


def test_a_miscalibrated_score_gives_no_credit_to_what_goes_with_it():
    rng = np.random.default_rng(1)
    y, fields = rows(rng)
    stand_in = special.logit(fields["score"]) + rng.normal(size=ROWS) / 2
    selector = observed(y, fields | {"score": fields["score"] ** 3}, baseline_inputs=[])
    assert selector.propose(stand_in).status[0] == "rejected"


def test_scores_of_exactly_0_and_1_are_usable():
    y, fields = rows(np.random.default_rng(2))
    fields["score"][:40], fields["score"][40:80] = 0, 1
    selector = observed(y, fields)
    verdict = selector.propose_fields("new")[0]
    assert verdict.status == "accepted"
    assert 0.03 < verdict.gain < 0.09


def test_rows_with_no_score_are_no_evidence():
    rng = np.random.default_rng(3)
    y, fields = rows(rng)
    fields["score"][rng.random(ROWS) < 0.4] = np.nan
    selector = observed(y, fields)
    verdicts = selector.propose({"copy": fields["unlisted"], "new": fields["new"]})
    assert verdicts.status[0] != "accepted"
    assert verdicts.status[1] == "accepted"
    assert verdicts.rows[1] == np.isfinite(fields["score"]).sum()
    assert selector.coverage == {"new": 1.0}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"baseline": "Score"}, "`baseline` needs the field 'Score'.*did you mean 'score'"),
        ({"baseline_inputs": ["agee"]}, "`baseline_inputs` needs the field 'agee'"),
        ({"groups": ["user"]}, "`groups` needs the field 'user', and none of the 4,000 rows"),
        ({"weight": "w"}, "`weight` needs the field 'w'"),
    ],
)
def test_a_field_that_no_row_has_is_named_and_costs_nothing(setting, message):
    y, fields = rows(np.random.default_rng(0))
    selector = observed(y, fields, **setting)
    with pytest.raises(InputError, match=message):
        selector.propose_fields("new")
    assert (selector.wealth, selector.tested) == (0.05, 0)
    with pytest.raises(InputError, match=message):
        select(y, fields, family="binomial", **setting)


def joined(first, second):
    fields = {name: np.concatenate((first[1][name], second[1][name])) for name in first[1]}
    return np.concatenate((first[0], second[0])), fields


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_redeployment_on_another_scale_gives_no_credit_to_an_unlisted_input(family):
    rng = np.random.default_rng(4)
    old, new = rows(rng, 2_500, family), rows(rng, 1_500, family)
    old[1]["score"] = old[1]["score"] ** 4 if family == "binomial" else 3 * old[1]["score"] + 2
    selector = observed(*joined(old, new), family)
    assert list(selector.propose_fields(["unlisted", "new"]).status == "accepted") == [False, True]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_feature_that_a_redeployment_took_in_is_not_accepted_on_the_older_rows(family):
    rng = np.random.default_rng(5)
    y, fields = joined(rows(rng, 2_500, family), rows(rng, 1_500, family, shipped=True))
    verdict = observed(y, fields, family).propose_fields("new")[0]
    assert (verdict.status, verdict.veto) == ("rejected", "absorbed")
    assert "baseline has changed" in verdict.reason


@pytest.mark.parametrize("cut", [2_000, 3_400])
def test_a_redeployment_is_seen_where_the_inputs_say_more_than_the_score(cut):
    """A tree's score is rough, so the fit leans on the inputs and gives the score little weight."""
    rng = np.random.default_rng(17)
    age, new, other, roughness, noise = rng.normal(size=(5, ROWS))
    score = age + roughness / 5 + (np.arange(ROWS) >= cut) * new / 2
    selector = Selector(baseline="score", baseline_inputs=["age"])
    selector.observe(age + new / 2 + other / 4 + noise, {"age": age, "score": score})
    verdicts = selector.propose({"new": new, "other": other})
    assert (verdicts.veto[0], selector.selected) == ("absorbed", ["other"])


def changes(selector, rng, windows, **options):
    for _ in range(4 * windows):
        selector.observe(*rows(rng, ROWS // 4, selector.settings.family, **options))
    return [(change.name, change.status) for change in selector.upkeep.take_changes()]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("inputs", [["age", "plan"], []])
def test_shipping_is_told_from_decay(family, inputs):
    rng = np.random.default_rng(6)
    for later, end in (({"shipped": True}, "shipped"), ({"effect": 0}, "retired")):
        selector = observed(*rows(rng, family=family), family, baseline_inputs=inputs)
        selector.propose_fields("new")
        assert changes(selector, rng, 1) == [("new", "confirmed")]
        assert changes(selector, rng, 3, **later) == [("new", end)]
        kept = ["new"] * (end == "shipped")
        assert selector.shipped == selector.confirmed == selector.selected == kept
        assert not (kept and selector.upkeep.take_drifts())


@pytest.mark.parametrize(("later", "end"), [((1, 1), "shipped"), ((0, 0), "retired")])
def test_shipping_is_seen_in_a_feature_that_the_old_score_mostly_had(later, end):
    """With no inputs listed, the score's slope on it can rise by only about a fifth."""
    rng = np.random.default_rng(15)
    selector = Selector(baseline="score", window=ROWS)

    def observe(effect, learned):
        old, fresh, noise = rng.normal(size=(3, ROWS))
        fields = {"score": old + learned * fresh / 4, "new": 2 * old + fresh}
        selector.observe(old + effect * fresh / 4 + noise, fields)

    observe(1, 0)
    selector.propose_fields("new")
    for step in ((1, 0), later, later, later):
        observe(*step)
    assert [each.status for each in selector.upkeep.take_changes()] == ["confirmed", end]


def test_of_too_many_inputs_the_one_that_the_score_follows_is_still_a_curve():
    rng, count = np.random.default_rng(16), 1_500
    inputs = {f"i{k}": rng.normal(size=count) for k in range(100)}
    bend, new = np.abs(inputs["i70"]), rng.normal(size=count)
    selector = Selector(baseline="score", baseline_inputs=inputs)
    score = bend + rng.normal(size=count) / 2
    selector.observe(rng.normal(bend + new / 4), inputs | {"score": score})
    selector.propose({"copy": inputs["i70"] + rng.normal(size=count) / 20, "new": new})
    assert selector.selected == ["new"]


def test_a_feature_shipped_before_its_confirmation_is_not_retired():
    rng = np.random.default_rng(7)
    selector = observed(*rows(rng))
    selector.propose_fields("new")
    assert changes(selector, rng, 3, shipped=True) == [("new", "shipped")]


def test_naming_a_feature_among_the_inputs_ships_it():
    selector = observed(*rows(np.random.default_rng(8)))
    selector.propose_fields("new")
    selector.reconfigure(replace(selector.settings, baseline_inputs=("age", "plan", "new")))
    assert (selector.selected, selector.shipped) == ([], ["new"])
    assert changes(selector, np.random.default_rng(9), 2, shipped=True) == [("new", "shipped")]


def test_a_baseline_set_later_ships_the_features_that_it_had_all_along():
    rng = np.random.default_rng(10)
    selector = Selector(window=ROWS)
    selector.observe(*rows(rng, family="gaussian", shipped=True))
    selector.propose_fields("new")
    assert changes(selector, rng, 1, shipped=True) == [("new", "confirmed")]
    selector.reconfigure(replace(selector.settings, baseline="score"))
    assert changes(selector, rng, 3, shipped=True) == [("new", "shipped")]


def test_a_worse_deployed_model_is_drift():
    rng = np.random.default_rng(11)
    selector = observed(*rows(rng, family="gaussian"), "gaussian")
    selector.propose_fields("new")
    changes(selector, rng, 2)
    assert not selector.upkeep.take_drifts()
    changes(selector, rng, 2, effect=2)
    assert selector.upkeep.take_drifts() == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_restoring_and_going_on_equals_never_stopping(family):
    rng = np.random.default_rng(12)
    y, fields = rows(rng, family=family)
    users = rng.integers(100, size=ROWS)
    live = observed(y, fields | {"user": users}, family, groups=["user"])
    live.propose_fields("new")
    window, numbers = live.window, np.arange(live.window.first, live.window.end)
    copy = Window.restore(ROWS, window.end, window.categorical, [(numbers, window.export(numbers))])
    restored, noise = Selector.restore(live.snapshot(), copy), rng.normal(size=(ROWS, 5))
    assert list(restored.propose(noise)) == list(live.propose(noise))
    y, fields = rows(rng, family=family)
    live.observe(y, fields | {"user": users})
    for part in np.array_split(np.arange(ROWS), 7):
        restored.observe(y[part], {n: c[part] for n, c in (fields | {"user": users}).items()})
    assert restored.snapshot() == live.snapshot()
    assert restored.confirmed == ["new"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("family", FAMILIES)
def test_select_leaves_out_the_named_fields_and_predicts_beside_the_baseline(method, family):
    rng = np.random.default_rng(13)
    (y, fields), (later_y, later) = rows(rng, family=family), rows(rng, family=family)
    options = {"baseline": "score", "baseline_inputs": ["age", "plan"], "family": family}
    found = select(y, fields, method=method, **options)
    assert (found.selected[0], list(found.verdicts.names)) == ("new", ["new", "unlisted"])
    if family == "multinomial":
        later_y = later_y[:, None] == found.classes
        later_score = np.array([later[f"score.{label}"] for label in found.classes]).T
    else:
        later_score = later["score"]
    errors = (np.square(later_y - each).mean() for each in (found.predict(later), later_score))
    assert next(errors) < 0.97 * next(errors)


def test_an_effect_that_depends_on_an_input_is_found_confirmed_and_shipped():
    rng = np.random.default_rng(14)

    def draw(shipped):
        y, fields = rows(rng, family="gaussian", effect=0)
        effect = 0.4 * fields["new"] * np.sign(fields["age"])
        return y + effect, fields | {"score": fields["score"] + shipped * effect}

    y, fields = draw(False)
    assert (
        observed(y, fields, "gaussian", shape="line").propose_fields("new").status[0] == "rejected"
    )
    selector = observed(y, fields, "gaussian")
    assert "depends on 'age'" in selector.propose_fields("new").reason[0]
    assert "new * age" in selector.coefficients
    for shipped in (False, True, True):
        selector.observe(*draw(shipped))
    assert [each.status for each in selector.upkeep.take_changes()] == ["confirmed", "shipped"]
    found = select(y, fields, baseline="score", baseline_inputs=["age", "plan"])
    assert np.var(y - found.predict(fields)) < 0.92 * np.var(y - fields["score"])
