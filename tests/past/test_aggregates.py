"""Aggregates as candidates: their grammar, their verdicts, their bounds and their export."""

import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from stream_app import InputError, Selector
from stream_app.client.dataset import stored_dataset
from stream_app.engine.data.lost import LostTimes
from stream_app.engine.expression import parse_expression, written_out
from stream_app.runtime.storage import tables
from tests.runtime.rig import Rig

START = 1.7e9


def shops(rows=3_000, count=60, seed=0):
    """Each shop has busy spells, which `x` shows only through much noise."""
    rng = np.random.default_rng(seed)
    shop, times = rng.integers(count, size=rows), START + 60.0 * np.arange(rows)
    spell = rng.normal(size=(count, rows // 1_000 + 1))[shop, np.arange(rows) // 1_000]
    features = {"shop": [f"s{n}" for n in shop], "x": spell + 2 * rng.normal(size=rows)}
    return spell + rng.normal(size=rows), pd.DataFrame(features), times


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mean(x)", 'write it as mean(x, by=shop, over="3h")'),
        ("mean(x, by=shop)", "write it as"),
        ('mean(x, y, over="1h")', "write it as"),
        ('mean(x, over="soon")', "over= takes a span"),
        ('mean(x, over="0s")', "over= takes a span"),
        ('mean(x, by=shop + 1, over="1h")', "by= takes a field"),
        ('mean(x, by=target(), over="1h")', "by= takes a field"),
        ('mean(3, over="1h")', "needs a field"),
        ('log(x, over="1h")', "take by= and over="),
        ('mean(sum(x, over="1h"), over="1h")', "inside another"),
        ("x - target()", "own label cannot be its feature"),
        ('mean(x, per=shop, over="1h")', "unexpected '='"),
    ],
)
def test_a_wrong_aggregate_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        parse_expression(text)


def test_spacing_and_units_make_no_other_aggregate():
    one, other = map(
        parse_expression, ('max(a-b,by=[u,v],over="90m")', "max( a - b, over = 5400, by = [v, u])")
    )
    assert (one.root, one.fields) == (other.root, ("a", "b", "u", "v"))
    assert parse_expression("max(by, over) == 1").fields == ("by", "over")
    assert written_out('a + sum(a, over="1h")', {"a": "2 * b"}) == '(2 * b) + sum(a, over="1h")'


def test_parts_of_dates():
    moments = pd.to_datetime(["1969-12-31 23:10", "2024-02-29 06:00", "2024-12-01 00:00", None])
    seconds = {"t": (moments - pd.Timestamp(0)).total_seconds().to_numpy()}
    parts = moments.hour, moments.day_of_week + 1, moments.day, moments.month
    for name, expected in zip(("hour", "weekday", "day", "month"), parts, strict=True):
        np.testing.assert_equal(
            parse_expression(f"{name}(t)").evaluate(seconds), expected.to_numpy()
        )


@pytest.mark.parametrize("count", [5, 60])
@pytest.mark.parametrize("operand", ["x", "target()", "residual()"])
def test_an_aggregate_that_helps_is_accepted_and_confirmed(operand, count):
    y, features, times = shops(30_000 // count + 6_000, count)
    own = {"baseline": "score"} if operand == "residual()" else {}
    features["score"] = features["x"] / 5
    selector, half = Selector(label_delay="10m", **own), len(y) * 2 // 3
    selector.observe(y[:half], features[:half], times=times[:half])
    verdict = selector.propose_expression("busy", f'mean({operand}, by=shop, over="8h")')[0]
    assert verdict.status == "accepted", verdict.reason
    selector.observe(y[half:], features[half:], times=times[half:])
    assert selector.confirmed == ["busy"]


def test_an_aggregate_of_noise_is_not_taken_for_its_keys_effect():
    """Row by row, about half of these would pass."""
    accepted = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        shop, selector = rng.integers(60, size=2_000), Selector()
        features = {"shop": shop, "x": rng.normal(size=60)[shop] + rng.normal(size=2_000)}
        selector.observe(
            rng.normal(size=60)[shop] + rng.normal(size=2_000), features, times=np.arange(2_000)
        )
        selector.propose_expression("f", 'mean(x, by=shop, over="1000s")')
        accepted += len(selector.selected)
    assert accepted <= 1


@pytest.mark.parametrize(("level", "expected"), [(1, 20), (0, 0)])
def test_past_labels_are_accepted_just_where_keys_have_a_level(level, expected):
    accepted = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        user, selector = rng.integers(100, size=2_000), Selector(label_delay=1)
        y = level * rng.normal(size=100)[user] + rng.normal(size=2_000)
        selector.observe(y, {"user": user}, times=np.arange(2_000))
        selector.propose_expression("f", 'mean(target(), by=user, over="1000s")')
        accepted += len(selector.selected)
    assert accepted == expected


def test_what_an_aggregate_lacks_is_named():
    y, features, times = shops()
    untimed, small, old = Selector(), Selector(window=500), Selector(algorithm=1)
    untimed.observe(y, features)
    for selector in (small, old):
        selector.observe(y, features, times=times)
    for selector, operand, cause in (
        (untimed, "x", "no row in the window has one"),
        (small, "target()", "label_delay or label_time"),
        (old, "x", "needs algorithm 2"),
    ):
        with pytest.raises(InputError, match=cause):
            selector.propose_expression("f", f'mean({operand}, over="1h")')
    verdict = small.propose_expression("f", 'mean(x, over="7d")')[0]
    assert (verdict.status, "reaches rows that the model has dropped" in verdict.reason) == (
        "skipped",
        True,
    )
    old.reconfigure(Selector().settings)
    assert old.propose_expression("f", 'mean(x, by=shop, over="8h")')[0].status == "accepted"
    with pytest.raises(InputError, match="needs algorithm 2"):
        old.reconfigure(Selector(algorithm=1).settings)


def test_one_wrong_clock_does_not_blind_an_aggregate():
    lost = LostTimes()
    lost.add(np.array([START, START + 10, 4e9, np.nan]))
    times = np.array([START + 50, START + 100, 4e9 + 1])
    assert lost.reach(times, 60).tolist() == [True, False, True]


def served(**defaults):
    rig, (y, features, times) = Rig(**defaults), shops()
    rig.observe(y=y.tolist(), features=features.to_dict("list"), times=times.tolist())
    return rig


def test_facts_are_stored_only_while_a_feature_needs_them():
    rig, table = served(), tables.model_table(tables.FACTS, "m")
    assert rig.propose(name="no", expression='count(over="1h")')[0]["status"] == "rejected"
    assert len(rig.store.keys(0, table)) == 0
    busy = {"name": "busy", "expression": 'mean(x, by=shop, over="8h")'}
    assert rig.propose(**busy, check=True)[0]["status"] == "passed"
    rig.restart()
    assert rig.order("adopt", name="busy")["candidates"][0]["status"] == "accepted"
    assert len(rig.store.keys(0, table)) == 24
    assert stored_dataset(rig.store, 0, "m")["busy"].null_count < 100
    rig.order("retire", name="busy")
    assert len(rig.store.keys(0, table)) == 0


def test_facts_count_against_the_models_memory():
    (answer,) = served(max_cells=200_000).propose(name="f", expression='mean(x, over="8h")')
    assert (answer["code"], "max_cells" in answer["reason"]) == ("too_large", True)


def test_the_manuals_sql_gives_the_values_of_the_dataset():
    page = (Path(__file__).parents[2] / "docs/aggregates.md").read_text()
    query = "\n".join(re.findall(r"^```sql\n(.*?)^```", page, re.M | re.S))
    expressions = dict(re.findall(r"^\| `(\w+)` \| `(\w+\(.*\))` \|", page, re.M))
    rng = np.random.default_rng(0)
    seconds = START + 600 * rng.integers(0, 2, 600).cumsum()
    sales = pd.DataFrame({"id": np.arange(600), "shop": rng.choice(["a", "b", "c", None], 600)})
    sales["time"] = pd.to_datetime(seconds, unit="s")
    sales["known"] = sales["time"] + pd.to_timedelta(600 * rng.integers(0, 9, 600), "s")
    sales["x"] = np.where(rng.random(600) < 0.2, np.nan, rng.normal(size=600))
    sales["y"], carriers = rng.normal(size=600), rng.normal(size=600)
    expected = duckdb.sql(query).df().sort_values("id")
    assert len(expressions) == len(expected.columns) - 1 == 9
    for name, expression in expressions.items():
        # The dataset has only what is selected, so each comes inside a feature that surely is.
        selector = Selector(label_time="known", leak_r2=None)
        features = sales[["shop", "x", "known"]].assign(near=sales["y"] + carriers)
        for part in (slice(300), slice(300, None)):
            selector.observe(sales["y"][part], features[part], times=sales["time"][part])
            selector.propose_expression(name, f"near + 1e-4 * fill({expression}, -7)")
        found = (selector.dataset()[name].to_numpy() - features["near"]) * 1e4
        assert found.tolist() == pytest.approx(
            expected[name].astype(float).fillna(-7).tolist(), abs=1e-9
        )


def test_history_may_be_loaded_in_any_order():
    y, features, times = shops()
    found = []
    for order in (np.arange(len(y)), np.arange(len(y))[::-1]):
        selector = Selector()
        selector.observe(y[order], features.iloc[order], times=times[order])
        selector.propose_expression("busy", 'mean(x, by=shop, over="8h")')
        found.append(selector.dataset()["busy"].to_pylist())
    assert found[0] == found[1]


def test_the_services_dataset_has_an_aggregate_of_a_rare_field():
    rig, (y, features, times) = Rig(test="paper"), shops(count=3)
    rare = [value if at % 10 == 0 else None for at, value in enumerate(y.tolist())]
    given = {"shop": features["shop"].tolist(), "rare": rare}
    rig.observe(y=y.tolist(), features=given, times=times.tolist())
    (answer,) = rig.propose(name="busy", expression='mean(rare, by=shop, over="4h")')
    assert answer["status"] == "accepted", answer["reason"]
    assert stored_dataset(rig.store, 0, "m")["busy"].null_count < 100
    (answer,) = rig.propose(name="typo", expression='mean(rear, by=shop, over="4h")')
    assert (answer["status"], "did you mean 'rare'" in answer["reason"]) == ("pending", True)


def test_the_delay_of_labels_cannot_change_under_a_feature():
    rig = served(label_delay=60)
    rig.propose(name="f", expression='mean(target(), by=shop, over="8h")', check=True)
    assert "Retire those" in rig.order("configure", settings={"label_delay": "9h"})["note"]
    rig.order("retire", name="f")
    assert not rig.order("configure", settings={"label_delay": "9h"}).get("refused")
