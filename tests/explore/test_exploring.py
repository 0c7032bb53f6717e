"""`explore` on whole tables."""

import doctest
import pickle
from itertools import count

import numpy as np
import pandas as pd
import pytest

from benchmarks.explore import attained, planted, selects_from_noise
from stream_app import InputError, Selector
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.lost import LostTimes
from stream_app.engine.data.rows import Rows
from stream_app.engine.explore import exploration, explore
from stream_app.engine.explore.explorer import Explorer
from stream_app.engine.explore.sheet import Sheet
from stream_app.engine.explore.sieve import InventionSieve
from stream_app.engine.explore.sweeps import Sweeps
from stream_app.engine.expression import parse_expression

ROWS = 2_400


@pytest.fixture(scope="module")
def spells():
    """Each shop has busy spells, which only its past labels show. Names and levels are awkward."""
    rng = np.random.default_rng(0)
    shop, minute = rng.integers(60, size=ROWS), np.arange(ROWS)
    a, b = rng.lognormal(0, 0.5, size=(2, ROWS))
    y = 1.5 * rng.normal(size=(60, 4))[shop, minute // 600] + a / b + rng.normal(size=ROWS)
    a[::50] = np.nan
    times = 1.7e9 + 60 * minute
    X = {"the `shop`": [f'"{each}"' for each in shop], "in": a, "b c": b, "known": times + 600}
    return y, pd.DataFrame(X), times


@pytest.fixture(scope="module")
def found(spells):
    y, X, times = spells
    return explore(y, X, times=times, label_time="known")


def invented(found):
    return [found.expressions[name] for name in found.invented]


def read_by(found):
    return {name for text in found.expressions.values() for name in parse_expression(text).fields}


def test_the_docstring_runs():
    assert doctest.testmod(exploration) == (0, 3)


@pytest.mark.parametrize("seed", range(2))
def test_finds_a_planted_ratio_and_aggregate(seed):
    share, features = attained(planted(seed, 4_500))
    assert share >= 0.9
    assert features <= 10


def test_a_shuffled_target_seldom_selects_anything():
    # At the bound of 5%, three or more of twelve come once in fifty.
    assert sum(selects_from_noise(seed, 500) for seed in range(12)) <= 2


def test_a_selector_takes_each_result_as_it_stands_and_gives_the_same_values(spells, found):
    y, X, times = spells
    assert "`in` / `b c`" in invented(found)
    assert any("target()" in text and "by=`the ``shop```" in text for text in invented(found))
    selector, values = Selector(label_time="known"), found.values(X, times)
    selector.observe(y, X, times=times)
    for name in found.selected:
        if name in found.invented:
            selector.propose_expression(name, found.expressions[name])
            np.testing.assert_array_equal(selector.values(name), values[name])
        else:
            selector.propose_fields(name)
    assert selector.selected == found.selected
    # A live model does not mark the rows before a feature's first value as missing.
    assert selector.r_squared == pytest.approx(found.r_squared, rel=1e-3)


def test_new_rows_see_the_table_and_each_other_as_a_live_model_would(spells):
    y, X, times = spells
    old, new = slice(2_000), slice(2_000, None)
    found = pickle.loads(pickle.dumps(explore(y[old], X[old], times=times[old], label_delay=600)))
    name = next(name for name in found.invented if "target()" in found.expressions[name])
    selector = Selector(label_delay=600)
    selector.observe(y[old], X[old], times=times[old])
    selector.propose_expression(name, found.expressions[name])
    selector.observe(y[new], X[new], times=times[new])
    live = selector.values(name)
    np.testing.assert_array_equal(found.values(X[new], times[new], y[new])[name], live[new])
    np.testing.assert_array_equal(found.values(X[::-1], times[::-1], y[::-1])[name], live[::-1])
    unlabelled = found.values(X[new], times[new])[name]
    np.testing.assert_array_equal(unlabelled[:10], live[new][:10])
    assert not np.array_equal(unlabelled, live[new], equal_nan=True)
    with pytest.raises(InputError, match="needs the rows' `times`"):
        found.predict(X[new])


def test_when_a_label_was_known_is_never_a_feature(found):
    assert "known" not in read_by(found)


def test_labels_are_not_read_unless_a_setting_says_when_they_were_known(spells):
    y, X, times = spells
    texts = explore(y[:600], X[:600], times=times[:600]).expressions.values()
    assert any("by=" in text for text in texts)
    assert not any("target()" in text for text in texts)


def test_everything_that_the_sieve_looks_at_has_paid(monkeypatch):
    """In each pass, wealth falls by at least the rise in the level, for every candidate seen."""
    seen, scans, score, scan = [], [], InventionSieve.score, Explorer.scan

    def watched_score(self, basis, indices):
        found = score(self, basis, indices)
        seen.append(np.count_nonzero(found.codes == 0))
        return found

    def watched_scan(self):
        seen.clear()
        found = scan(self)
        scans.append((len(self.steps), sum(seen)))
        return found

    monkeypatch.setattr(InventionSieve, "score", watched_score)
    monkeypatch.setattr(Explorer, "scan", watched_scan)
    y, X, times, _ = planted(0, 1_500)
    found = explore(y, X, times=times)
    steps = found.steps
    assert max(looked_at for _, looked_at in scans) > 300
    for at, looked_at in scans:
        assert steps[at - 1].wealth - steps[at].wealth >= looked_at * steps[at].bid
    assert min(step.wealth for step in steps) > 0
    assert np.diff([step.wealth for step in steps]).clip(0).sum() == pytest.approx(
        0.05 * len(found.selected)
    )


def test_an_aggregate_of_an_entitys_own_noise_is_no_discovery(monkeypatch):
    """Both the target and x have a level for each of 60 users, and the two are unrelated."""

    def accepts(seed):
        rng = np.random.default_rng(seed)
        user = rng.integers(60, size=4_000)
        x, y = rng.normal(size=(2, 60))[:, user] + rng.normal(size=(2, 4_000)) * [[2], [0.3]]
        X = {"user_id": rng.permutation(60)[user], "x": x}
        found = explore(y, X, times=60.0 * np.arange(4_000), max_features=2)
        return any("by=user_id" in text for text in invented(found))

    assert not any(map(accepts, range(3)))
    monkeypatch.setattr(Sheet, "groups", lambda self, aggregates: ())
    assert any(map(accepts, range(3)))


@pytest.mark.parametrize("function", ["count", "sum", "mean", "max"])
def test_the_quick_values_are_those_of_the_one_mechanism(function):
    rng = np.random.default_rng(1)
    times, key, x, y = rng.integers(200, size=(4, 500)) * [[60.0], [0.1], [1], [1]]
    key = key.round()
    for column in (times, key, x, y):
        column[rng.integers(500, size=25)] = np.nan
    fields = {"k": key, "x": x + 1e6, "known": times + rng.integers(900, size=500)}
    lost = LostTimes(((-100.0, 0.0),))
    sheet = Sheet(Rows(y, fields, times=times), SelectorSettings(label_time="known"), lost)
    sweeps = Sweeps(sheet, wanted := np.arange(0, 500, 3), {})
    for operand in ("x", "target() - x"):
        for options in ('by=k, over="1h"', 'by=k, over="10min"', 'over="5min"'):
            expression = parse_expression(f"(k == 3) + {function}({operand}, {options})")
            exact = sheet.evaluate(expression)[wanted]
            assert 20 < np.isfinite(exact).sum() < len(exact)
            # Running sums round, and the mechanism's do not.
            np.testing.assert_allclose(sweeps.evaluate(expression), exact, rtol=1e-10)


def test_builds_on_what_it_has_accepted():
    a, b, c, noise = np.random.default_rng(2).lognormal(0, 0.5, size=(4, 2_000))
    found = explore(a * b / c + noise, {"a": a, "b": b, "c": c})
    assert {"a", "b", "c"} in [set(parse_expression(text).fields) for text in invented(found)]
    assert found.r_squared > 0.99 * np.corrcoef(a * b / c + noise, a * b / c)[0, 1] ** 2


def test_finds_parts_of_a_date_and_frequent_values():
    rng = np.random.default_rng(3)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(100, size=1_500), "D")
    is_common = rng.random(1_500) < 0.25
    word = np.where(is_common, rng.integers(55, size=1_500), rng.integers(55, 9_000, size=1_500))
    y = (day.day_of_week >= 5) + 1.0 * is_common + rng.normal(0, 0.5, 1_500)
    found = explore(y, pd.DataFrame({"day": day, "word": [f"w{each}" for each in word]}))
    assert "weekday(day) >= 6" in invented(found)
    assert any(text.startswith('word in ["w') for text in invented(found))


def test_with_a_baseline_it_builds_on_the_inputs_and_leaves_what_the_model_knows():
    rng = np.random.default_rng(4)
    a, b, c = rng.normal(size=(3, 3_000))
    y = rng.random(3_000) < 1 / (1 + np.exp(-(c**2 - 1 + a * b)))
    X = {"a": a, "b": b, "c": c, "score": 1 / (1 + np.exp(1 - c**2)), "user": np.arange(3_000) // 5}
    own = {"baseline": "score", "baseline_inputs": ["a", "b", "c"], "groups": ["user"]}
    found = explore(y, X, family="binomial", **own)
    assert invented(found) == ["a * b"]
    assert read_by(found) == {"a", "b", "c"}
    assert np.mean((found.predict(X) - y) ** 2) < 0.9 * np.mean((X["score"] - y) ** 2)


def test_a_table_that_is_sorted_by_its_classes_is_shuffled():
    a, b, noise = np.random.default_rng(5).normal(size=(3, 1_500))
    classes = np.digitize(a * b + noise / 2, [-0.4, 0.4])
    order = np.argsort(classes, kind="stable")
    X = np.column_stack((a, b))[order]
    found = explore(classes[order], X, names=["a", "b"], family="multinomial")
    assert invented(found)[0] == "a * b"
    assert "shuffled" in found.warnings[0]
    assert found.predict(X).shape == (1_500, 3)


def test_a_held_leak_is_no_ingredient():
    x, y, noise = np.random.default_rng(6).normal(size=(3, 500))
    found = explore(y, {"x": x, "leak": y + noise / 100})
    assert (found.held, found.selected) == (["leak"], [])
    assert [text for text in found.expressions.values() if "leak" in text] == ["leak"]


def test_a_time_limit_gives_what_was_found_by_then():
    y, X, times, _ = planted(0, 1_500)
    whole = explore(y, X, times=times)
    cut = explore(y, X, times=times, time_limit=200, clock=count().__next__)
    assert 0 < len(cut.expressions) < len(whole.expressions) / 2
    assert cut.selected[:2] == whole.selected[:2]
    assert "time limit" in cut.warnings[-1]
    assert not whole.warnings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_limit": 0}, "time limit must be"),
        ({"label_delay": "1h"}, "need the rows' times"),
        ({"label_time": "nope"}, "label_time: there is no column 'nope'"),
        ({"dates": ["nope"]}, "dates: there is no column"),
        ({"method": "stream"}, "'method' is not a setting"),
        ({"names": ["a", "b"]}, "2 names for 1 columns"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        explore(np.arange(50.0), np.ones((50, 1)), **options)


@pytest.mark.parametrize("y", [np.ones(200), np.arange(5.0)])
def test_a_target_that_cannot_be_tested_says_so(y):
    found = explore(y, {"x": np.sin(np.arange(len(y))), "none": np.full(len(y), np.nan)}, times=y)
    assert not found.selected
    assert any("Nothing could be tested" in each for each in found.warnings)
