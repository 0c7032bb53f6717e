"""Confirmation, retirement and drift in process."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import statsmodels.api as sm

from stream_app import Selector
from stream_app.engine.data.rows import to_rows
from stream_app.engine.data.window import Window
from stream_app.engine.expression import written_out
from stream_app.engine.state import SelectorState


class Stream:
    """Rows that carry `a`, `b` and the category `c`, with the effects that a test gives them."""

    def __init__(self, window=1000, seed=0):
        self.rng, self.selector = np.random.default_rng(seed), Selector(window)

    def draw(self, count, a=0.5, b=0.5, c=0.0, noise=1.0):
        A, B, errors = self.rng.normal(size=(3, count))
        C = self.rng.choice(list("pqrs"), count)
        return a * A + b * B + c * (C == "q") + noise * errors, {"a": A, "b": B, "c": C}

    def send(self, count, without=(), **effects):
        y, features = self.draw(count, **effects)
        self.selector.observe(y, {k: v for k, v in features.items() if k not in without})
        return [(change.name, change.code) for change in self.selector.upkeep.take_changes()]


@pytest.fixture
def stream():
    """`a` and `b` have just been accepted."""
    stream = Stream()
    stream.send(1000)
    stream.selector.propose_fields(["a", "b"])
    return stream


def test_a_feature_is_provisional_until_fresh_rows_confirm_it(stream):
    assert stream.send(249) == stream.selector.confirmed == []
    assert stream.send(1) == [("a", "confirmed"), ("b", "confirmed")]
    assert stream.selector.confirmed == ["a", "b"]


def test_the_opposite_effect_confirms_nothing(stream):
    assert stream.send(250, a=-0.5) == [("b", "confirmed"), ("a", "not_confirmed")]
    assert list(stream.selector.coefficients) == ["b"]


def test_a_window_smaller_than_the_first_look_gathers_its_rows_in_stages():
    stream = Stream(window=80)
    stream.send(80, a=1, b=0)
    stream.selector.propose_fields("a")
    assert stream.send(400, a=1, b=0) == [("a", "confirmed")]


def test_rows_produced_before_the_proposal_are_not_fresh(stream):
    stream.selector.upkeep.enrol(proposed_at=100.0)
    for sent, confirmed in ((99.0, []), (100.0, ["a", "b"])):
        rows = to_rows(*stream.draw(3000))
        stream.selector.observe_rows(replace(rows, sent=np.full(3000, sent)))
        assert (stream.selector.selected, stream.selector.confirmed) == (["a", "b"], confirmed)


def test_labels_may_come_long_before_their_features(stream):
    y, features = stream.draw(900)
    stream.selector.observe(y, ids=range(900))
    assert stream.selector.upkeep.drift.error is None
    stream.selector.observe(None, features, ids=range(900))
    assert stream.selector.confirmed == ["a", "b"]
    assert stream.selector.upkeep.drift.error == pytest.approx(1, abs=0.1)


def test_a_feature_that_no_new_row_carries_is_reported_and_at_last_retired(stream):
    assert stream.send(1000, without="b") == [("a", "confirmed"), ("b", "never_carried")]
    assert stream.selector.upkeep.standings["b"].state == "uncarried"
    assert stream.send(2500, without="b") == [("b", "not_carried")]
    assert stream.selector.upkeep.take_drifts() == 0


def test_top_ups_of_fresh_rows_confirm_a_backfill(stream):
    y, features = stream.draw(600)
    stream.selector.observe(y)
    stream.selector.top_up("b", range(400, 1000), features["b"])
    assert stream.selector.confirmed == ["b"]


def test_a_category_is_confirmed_retired_and_can_be_proposed_again(stream):
    stream.send(1000, c=1)
    stream.selector.propose_fields("c")
    assert stream.send(2000, c=1) == [("c", "confirmed")]
    assert stream.send(2000) == [("c", "contribution_gone")]
    assert stream.send(1000, c=1) == []
    assert stream.selector.propose_fields("c").status[0] == "accepted"
    assert stream.selector.confirmed == ["a", "b"]


def test_a_stand_in_gives_way_to_the_real_cause():
    rng, selector = np.random.default_rng(0), Selector(1000)
    for names in (["proxy"], ["cause"], [], [], []):
        cause, blur, noise = rng.normal(size=(3, 1000))
        selector.observe(cause + noise, {"cause": cause, "proxy": cause + blur})
        selector.propose_fields(names)
    changes = [(each.name, each.status) for each in selector.upkeep.take_changes()]
    assert changes == [("proxy", "confirmed"), ("cause", "confirmed"), ("proxy", "retired")]


def test_of_two_features_that_become_one_only_one_goes(stream):
    stream.send(1000)
    y, features = stream.draw(3000, a=1, b=0)
    stream.selector.observe(y, {"a": features["a"], "b": features["a"]})
    assert stream.selector.selected == ["b"]


def test_an_effect_that_shrinks_but_stays_clear_is_kept(stream):
    stream.send(2000, a=5)
    assert stream.send(10_000, a=0.25) == []


@pytest.mark.parametrize("confirmed", [False, True])
def test_glitched_rows_retire_nothing_and_are_no_drift(stream, confirmed):
    stream.send(1000 * confirmed)
    for _ in range(8):
        y, features = stream.draw(500)
        y[:2], features["a"][2:5] = 1e140, -9999
        stream.selector.observe(y, features)
    assert (stream.selector.confirmed, stream.selector.upkeep.take_drifts()) == (["a", "b"], 0)


def test_an_expression_outlives_the_one_that_it_reads():
    stream = Stream()
    selector = stream.selector

    def send(count, own):
        y, features = stream.draw(count, a=own, b=0)
        selector.observe(y + 2 * features["a"] * features["b"], features)

    send(1000, own=1)
    selector.propose_expression("twice", "2 * a")
    selector.propose_expression("product", "twice * b")
    send(1000, own=1)
    send(2500, own=0)
    assert [(f.name, f.expression) for f in selector.features] == [("product", "(2 * a) * b")]
    assert selector.coefficients["product"] == pytest.approx(1, abs=0.1)


def test_a_formula_replaces_fields_only():
    text = 'log(log) + `log` + (c == "log") + logs'
    assert written_out(text, {"log": "x"}) == 'log((x)) + (x) + (c == "log") + logs'


def test_rows_are_scored_before_they_are_learned_from(stream):
    intercept, slopes = stream.selector.intercept, stream.selector.coefficients
    y, features = stream.draw(500, a=3)
    stream.selector.observe(y, features)
    errors = y - intercept - sum(slope * features[name] for name, slope in slopes.items())
    # The predictor's normal equations carry a ridge of 1e-10.
    assert stream.selector.upkeep.drift.error == pytest.approx(
        np.sqrt(np.mean(errors**2)), rel=1e-8
    )


def test_a_burst_of_errors_is_no_drift_but_a_lasting_rise_is(stream):
    upkeep = stream.selector.upkeep
    for count, noise, drifts in ((2000, 1, 0), (400, 3, 0), (4000, 1, 0), (9000, 2, 1)):
        stream.send(count, noise=noise)
        assert upkeep.take_drifts() == drifts
    assert upkeep.drift.settles_at is None
    assert upkeep.drift.baseline.mean == pytest.approx(2, rel=0.1)


def test_estimates_agree_with_statsmodels(stream):
    selector, window = stream.selector, stream.selector.window
    selector.upkeep.enrol()
    X = sm.add_constant(np.column_stack([window.column("a"), window.column("b")]))
    fit = sm.OLS(window.y, X).fit()
    for name, value, error in zip("ab", fit.params[1:], fit.bse[1:], strict=True):
        estimates = selector.upkeep.standings[name].estimates
        assert estimates.values[0] == pytest.approx(value, rel=1e-8)
        assert 0.999 * error <= estimates.errors[0] <= 1.4 * error


def test_neither_cuts_nor_restores_change_anything():
    source = Stream()
    parts = [source.draw(2000, c=1), source.draw(3000, a=0, c=1, noise=2)]
    y = np.concatenate([part[0] for part in parts])
    features = {name: np.concatenate([part[1][name] for part in parts]) for name in "abc"}
    features["b"][::7] = np.nan
    rows = to_rows(y, features, ids=np.arange(5000) - (np.arange(5000) % 50 == 49))

    def run(cuts):
        selector = Selector(600)
        selector.observe_rows(rows.take(slice(600)))
        selector.propose_fields(["a", "b", "c"])
        for start, stop in zip([600, *cuts], [*cuts, 5000], strict=True):
            window = selector.window
            numbers = np.arange(window.first, window.end)
            copy = Window.restore(600, window.end, frozenset(), [(numbers, window.export(numbers))])
            state = msgspec.msgpack.decode(
                msgspec.msgpack.encode(selector.snapshot()), type=SelectorState
            )
            selector = Selector.restore(state, copy)
            selector.observe_rows(rows.take(slice(start, stop)))
        return selector.snapshot()

    whole = run([])
    assert {each.status for each in whole.upkeep.changes} == {"confirmed", "retired"}
    assert whole.upkeep.drifts == 1
    assert run(sorted(source.rng.choice(range(601, 5000), 40, replace=False).tolist())) == whole
