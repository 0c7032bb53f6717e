"""Tables as candidates: their messages, owners, evidence, bounds and end."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stream_app import InputError, Selector
from stream_app.client import proposing
from stream_app.client.dataset import stored_dataset
from stream_app.client.messages import Room
from stream_app.engine.dataset import facts_of
from stream_app.runtime.directory import Directory
from stream_app.runtime.journal.transfer import append_import, export_model
from stream_app.runtime.storage import tables
from stream_app.wire import limits
from stream_app.wire.ledger import LedgerQuery
from tests.faults.checker import content
from tests.runtime.rig import Rig
from tests.runtime.test_rebuild import refuted, wipe

START, COUNT = 1.7e9, 200
AGE, LUCK = np.random.default_rng(0).normal(size=(2, COUNT))
CUSTOMERS = pd.DataFrame({"customer": range(COUNT), "age": AGE, "luck": LUCK})
AGES = CUSTOMERS[["customer", "age"]]
PAGES = tables.model_table(tables.FACTS, "m")


def visits(rows=1_000, seed=1, spell=lambda number: number):
    rng = np.random.default_rng(seed)
    customer, x = rng.integers(COUNT, size=rows), rng.normal(size=rows)
    features = {"customer": list(map(spell, customer.tolist())), "x": x.tolist()}
    return (AGE[customer] * (1 + x) + rng.normal(size=rows)).tolist(), features


def with_visits(**options):
    selector = Selector()
    selector.observe(*visits(**options))
    return selector


def served(rows=1_000, **defaults):
    rig, (y, features) = Rig(**defaults), visits(rows)
    rig.observe(y=y, features=features)
    return rig


def propose(rig, table, as_of=None, **options):
    header = proposing.header("m", None, options.pop("source", None), False, **options)
    events = proposing.table(header, table, None, None, "customer", as_of)
    (event,) = events(Room(rig, rig.topics.candidates))
    rig.send(rig.topics.candidates, *reversed(event.messages))
    return rig.decisions[-1]["candidates"]


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ({"k": [7, 8, "7.0", 8]}, {}, "Rows 1 and 3 of the table have the same key 7, and 1 more"),
        ({"k": [7, 7, 7, 7], "t": [1, 2, 3, 2]}, {"as_of": "t"}, "2 and 4 of the table have the"),
        ({"k": [1, 2, 3, 4], "t": [1, None, 3, 2]}, {"as_of": "t"}, "row 2 of the table has no"),
        ({"k": [None] * 4}, {}, "no row with a value for its key 'k'"),
        ({"K": [1, 2, 3, 4]}, {}, "no column 'k'; it has ['K', 'v']"),
        ({"k": [1, 2, 3]}, {}, "lengths differ"),
        ({"k": [1, 2, 3, 4]}, {"names": ["k"]}, "besides the key"),
        ({"k": [1, 2, 3, 4]}, {"positions": [0]}, "takes no `positions`"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(table, options, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        with_visits().propose(table | {"v": [1, 2, 3, 4]}, on="k", **options)


@pytest.mark.parametrize(
    ("in_rows", "in_table", "advice"),
    [
        (int, "{:04}".format, r"rows have the key (\d+) where the table has '0+\1'"),
        ("c{}".format, "C{}".format, r"rows have the key 'c(\d+)' where the table has 'C\1'"),
        (int, "c{}".format, "rows' keys are numbers, and the table's are text, such as 'c0'"),
        (int, lambda n: n + 1_000, "table's keys are such as 1000"),
        (lambda _: None, int, "No row in the window carries the key 'customer'"),
    ],
)
def test_keys_that_do_not_match_are_explained_and_cost_nothing(in_rows, in_table, advice):
    selector = with_visits(spell=in_rows)
    (verdict,) = selector.propose(
        AGES.assign(customer=[*map(in_table, range(COUNT))]), on="customer"
    )
    assert (verdict.status, verdict.code, selector.tested) == ("skipped", "not_joined", 0)
    assert re.search(advice, verdict.reason)


def test_poor_coverage_is_told_with_its_causes():
    selector = Selector()
    keys, times = [None] * 10 + [1] * 20 + [2] * 30 + [3] * 40, [None] * 15 + [START] * 85
    selector.observe(np.arange(100) % 7, {"customer": keys}, times=times)
    table = {"customer": [1, 2], "from": [START - 1, START], "age": [30, 40]}
    (verdict,) = selector.propose(table, on="customer", as_of="from")
    assert verdict.reason.endswith(
        "The table covers 15 of the window's 100 rows (15%): 10 have no 'customer'; 40 have a key "
        "that it lacks, such as 3; 5 have no time to choose a version by; 30 are no later than "
        "their key's first version."
    )
    assert "covers" not in with_visits().propose(AGES, on="customer")[0].reason


def test_only_its_own_source_and_join_update_a_table_and_no_value_changes():
    selector = with_visits()
    selector.propose(AGES[:150], on="customer", source="crm")
    before, wealth = selector.values("age").copy(), selector.wealth
    older = AGES.assign(age=AGE + 100)
    for table, options in (
        (older, {"on": "customer"}),
        (AGES, {"on": "customer", "source": "other"}),
        (AGES.assign(age="old"), {"on": "customer", "source": "crm"}),
        ({"customer": [1], "age": [[1, 2]]}, {"on": "customer", "source": "crm"}),
        ({"age": before}, {"source": "crm"}),
    ):
        assert selector.propose(table, **options)[0].code == "name_in_use"
    assert np.array_equal(selector.values("age"), before, equal_nan=True)

    (verdict,) = selector.propose(older, on="customer", source="crm")
    gaps, customer = np.isnan(before), selector.values("customer").astype(int)
    assert (verdict.code, verdict.rows, selector.wealth) == ("topped_up", gaps.sum(), wealth)
    assert np.array_equal(selector.values("age"), np.where(gaps, AGE[customer] + 100, before))
    selector.observe([0, 0], {"customer": [3, 3], "age": [None, 1]})
    assert selector.values("age")[-2:].tolist() == [AGE[3] + 100, 1]


def test_a_table_stays_while_anything_reads_it_and_then_goes_with_its_values():
    selector = with_visits()
    assert selector.propose(CUSTOMERS, on="customer").status.tolist() == ["accepted", "rejected"]
    assert selector.propose_expression("both", "age * x")[0].status == "accepted"
    selector.retire("age")
    assert selector.propose(AGES, on="customer", source="other")[0].code == "name_in_use"
    selector.observe([0], {"customer": [3], "x": [2]})
    assert selector.values("both")[-1] == 2 * AGE[3]
    selector.retire("both")
    assert (selector.window.names, selector.past.cells) == (["customer", "x"], 0)


def test_a_table_that_the_data_retire_leaves_the_same_state_in_any_blocks():
    def run(size):
        selector, (_, features) = with_visits(), visits(2_000, seed=2)
        selector.propose(AGES, on="customer")
        y = np.random.default_rng(0).normal(size=2_000)
        for at in range(0, 2_000, size):
            selector.observe(y[at : at + size], {"customer": features["customer"][at : at + size]})
        return selector.snapshot(), selector.window.names, selector.why("age")[-1].code

    assert run(2_000) == run(70)
    assert run(2_000)[1:] == (["customer", "x"], "not_confirmed")


def test_one_table_may_give_anothers_key_and_an_aggregates_values():
    rng = np.random.default_rng(0)
    town, wealth = rng.integers(100, size=COUNT), rng.normal(size=100)
    customer = rng.integers(COUNT, size=1_000)
    y = (
        (town / 30 + wealth[town])[customer]
        + (x := rng.normal(size=1_000))
        + rng.normal(size=1_000)
    )
    selector = Selector()
    selector.observe(y, {"customer": customer, "x": x}, times=START + np.arange(1_000))
    selector.propose({"customer": range(COUNT), "town": town}, on="customer")
    selector.propose({"town": range(100), "wealth": wealth}, on="town")
    selector.retire("town")
    selector.propose_expression("seen", 'x + fill(last(wealth, over="1s"), 0) / 8')
    selector.observe([0, 0], {"customer": [5, 6], "x": [0, 0]}, times=START + np.r_[1_000, 1_001])
    assert selector.values("wealth")[-2] == 8 * selector.values("seen")[-1] == wealth[town[5]]


def panel(rng, effects, rows):
    customer = rng.integers(len(effects), size=rows)
    return effects[customer] + rng.normal(size=rows), {"customer": customer}


def test_noise_with_one_value_for_each_customer_is_not_accepted_beyond_its_bids():
    """A flag has too few values for the guard to notice the customers by itself."""
    bids, joined, backfilled = 0, 0, 0
    for seed in range(30):
        rng, selectors = np.random.default_rng(seed), (Selector(), Selector())
        y, features = panel(rng, rng.normal(size=80), 1_500)
        flags = {f"f{n}": rng.integers(2, size=80) for n in range(10)}
        for selector in selectors:
            selector.observe(y, features)
        bids += selectors[0].check(flags | {"customer": range(80)}, on="customer").bid.sum()
        selectors[1].check({name: each[features["customer"]] for name, each in flags.items()})
        joined, backfilled = (
            joined + len(selectors[0].passed),
            backfilled + len(selectors[1].passed),
        )
    assert joined <= stats.poisson.ppf(0.99, bids) < backfilled / 10


def test_nor_is_it_confirmed_beyond_the_bound():
    """The textbook test lets it in, so that confirmation alone must keep it out."""
    confirmed, accepted = {"table": 0, "field": 0}, 0
    for seed in range(40):
        for kind in confirmed:
            rng, selector = np.random.default_rng(seed), Selector(test="paper", window=2_000)
            effects, flag = rng.normal(size=40), rng.integers(2, size=40)
            for step in range(2):
                y, features = panel(rng, effects, 2_000)
                carried = {"flag": flag[features["customer"]]} if kind == "field" else {}
                selector.observe(y, features | carried)
                if not step and kind == "field":
                    selector.propose_fields("flag")
                elif not step:
                    selector.propose({"customer": range(40), "flag": flag}, on="customer")
                    accepted += len(selector.selected)
            confirmed[kind] += len(selector.confirmed)
    # At 2% a run, more than 3 of 40 has a chance of under 1%.
    assert confirmed["table"] <= 3
    assert min(accepted, confirmed["field"]) >= 15


def test_the_key_is_a_group_for_whatever_reads_the_table():
    rng = np.random.default_rng(3)
    selector, flag = Selector(test="paper"), rng.integers(2, size=60)
    y, features = panel(rng, rng.normal(size=60) + 0.4 * flag, 6_000)
    selector.observe(y, features)
    assert selector.check({"customer": range(60), "flag": flag}, on="customer").status == ["passed"]
    selector.reconfigure(Selector().settings)
    assert selector.propose_expression("twice", "2 * flag")[0].veto == "entities"
    assert selector.adopt("flag")[0].veto == "entities"
    assert selector.past.cells == 0


def test_a_replacement_waits_beside_the_old_table_and_then_takes_over_every_row():
    rig = served(holdout=0.2)
    rough = AGES.assign(age=AGE + LUCK)
    assert propose(rig, rough)[0]["status"] == "accepted"
    rig.observe(id="early", features={"customer": 1})
    assert propose(rig, AGES, check=True, replace=True, source="crm")[0]["status"] == "passed"
    rig.observe(id="late", features={"customer": 2})
    rig.restart()
    assert set(stored_dataset(rig.store, 0, "m")["age"].to_pylist()) <= set(rough["age"])
    assert rig.order("adopt", name="age")["candidates"][0]["status"] == "accepted"
    rig.order("configure", settings={"holdout": 0})
    rig.observe(ids=["early", "late", "new"], y=[0] * 3, features={"customer": [None, None, 3]})
    ages = stored_dataset(rig.store, 0, "m")["age"].to_pylist()
    assert (ages[-3:], set(ages) <= set(AGE)) == (AGE[1:4].tolist(), True)
    assert len(rig.store.keys(0, PAGES)) == 1

    rig.observe(id="waits", features={"customer": 1})
    rig.order("retire", name="age")
    rig.observe(id="waits", y=0)
    assert len(rig.store.keys(0, PAGES)) == 0
    assert "No row in the window carries" in rig.propose(name="age")[0]["reason"]


def test_a_table_waits_for_rows_with_its_keys():
    rig = served(rows=20, min_rows=500)
    (answer,) = propose(rig, AGES[:100])
    assert (answer["status"], answer["rows"]) == ("pending", 20)
    y, features = visits(600)
    rig.observe(y=y, features=features)
    (answer,) = propose(rig, CUSTOMERS[["customer", "luck"]][:100])
    assert (answer["status"], "The table covers" in answer["reason"]) == ("pending", True)
    rig.restart()
    rig.observe(y=y, features=features)
    assert rig.view["pending_candidates"] == 0
    assert [each["name"] for each in rig.view["selected"]] == ["age"]


def test_an_update_never_waits_even_if_only_an_expression_reads_the_column():
    rig = served()
    propose(rig, AGES)
    assert rig.propose(name="both", expression="age * x")[0]["status"] == "accepted"
    rig.order("retire", name="age")
    assert propose(rig, AGES[:1])[0]["code"] == "topped_up"


def test_a_table_too_large_for_one_events_parts_goes_as_several_events(monkeypatch):
    monkeypatch.setattr(limits, "EVENT_PARTS", 2)
    rig, many = served(), np.arange(10_000)
    rig.limit = 300_000
    table = {"customer": many} | {f"age{n}": np.resize(AGE, 10_000) for n in range(8)}
    events = proposing.table(
        proposing.header("m", "t", None, False), table, None, None, "customer", None
    )
    for event in events(Room(rig, rig.topics.candidates)):
        rig.send(rig.topics.candidates, *event.messages)
    assert len(rig.decisions) > 1
    codes = [answer["code"] for each in rig.decisions for answer in each["candidates"]]
    assert codes == ["significant"] + ["redundant"] * 7


def test_events_that_are_no_table_get_a_verdict_or_a_dead_letter():
    rig, event = served(), {"name": "age", "on": "customer", "ids": [1, 2], "values": [3, 4]}
    for part in range(2):
        answers = rig.propose(**event, id="twice", part=part, parts=2)
    assert (answers[0]["status"], answers[0]["code"]) == ("skipped", "duplicate_keys")
    for wrong in (
        {"as_of": [1]},
        {"as_of": [1, None]},
        {"on": "age"},
        {"on": None, "as_of": [1, 2]},
    ):
        assert rig.propose(**event | wrong) == []
    assert rig.propose(name="age", on="customer") == []
    assert len(rig.events(rig.topics.dead_letters)) == 5
    assert served(algorithm=1).propose(**event)[0]["code"] == "old_algorithm"


def test_entries_count_against_the_models_memory():
    rig, many = served(max_cells=200_000), np.arange(30_000)
    large = pd.DataFrame({"customer": many, "age": np.resize(AGE, 30_000)})
    first, second = propose(rig, large.assign(square=large["age"] ** 2))
    assert (first["status"], second["code"]) == ("accepted", "too_large")
    pages = dict(rig.store.tables[0, PAGES])
    (update,) = propose(rig, large.assign(customer=many + 30_000))
    assert (update["code"], "max_cells=200,000" in update["reason"]) == ("too_large", True)
    propose(rig, large.assign(age=large["age"].mask(many == 5, 1)))
    assert sum(pages[key] != value for key, value in rig.store.tables[0, PAGES].items()) == 1


def test_a_table_in_parts_is_described_and_survives_a_rebuild_and_an_export():
    rig, (y, features) = Rig(retrain_on="accepted", retrain_seconds=0), visits()
    rig.limit = 300_000
    rig.observe(y=y, features=features, times=[START] * len(y))
    versions = pd.concat([AGES.assign(age=AGE + n, since=START + n - 1) for n in range(100)])
    assert propose(rig, versions, as_of="since")[0]["status"] == "accepted"
    assert len(rig.messages[rig.topics.candidates, 0]) > 1
    (entry,) = Directory(rig.store, 1).ledger("m", LedgerQuery(name="age")).entries
    assert (entry.kind, entry.on, entry.as_of) == ("table", "customer", True)
    (told,) = rig.data(rig.topics.retrain)[-1]["definitions"]
    assert (told["origin"], told["on"], told["as_of"]) == ("table", "customer", True)
    assert facts_of(stored_dataset(rig.store, 0, "m"))["definitions"] == [told]

    before = json.dumps(content(rig.store, 0, "m"), default=repr)
    wipe(rig)
    assert (json.dumps(content(rig.store, 0, "m"), default=repr), refuted(rig)) == (before, [])
    other, export = Rig(), export_model(rig.store, rig.settings, "m")
    other.input_topic_id = "another"
    other.restart()
    append_import(other, other.settings, "m", export, import_id="i", replace=False)
    other.settle()
    other.observe(y=[0], features={"customer": [4]}, times=[START + 8])
    assert stored_dataset(other.store, 0, "m")["age"][-1].as_py() == AGE[4] + 8
