"""Each aggregate equals a plain loop, however its rows come."""

import copy
import math

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from stream_app import Selector
from stream_app.engine.expression import parse_expression
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from tests.past.loop import aggregates, cuts, kept, make_rows
from tests.runtime.rig import Rig

pytestmark = pytest.mark.usefixtures("small_pages")
SEEDS, FIRST = st.integers(0, 2**16), 90
QUICK = settings(deadline=None, derandomize=True, phases=[Phase.generate])
OPTIONS = {"test": "paper", "label_time": "known", "window": 80}


def values_by_id(asked, *windows):
    names = [parse_expression(str(each)).aggregates[0].name for each in asked]
    tables = ((w.ids, np.column_stack([w.column(name) for name in names])) for w in windows)
    return {
        row_id: values for ids, table in tables for row_id, values in zip(ids, table, strict=True)
    }


def check(asked, found, rows, may_lack):
    by_id = {row.id: row for row in rows}
    for row_id, values in found.items():
        for each, value in zip(asked, values, strict=True):
            if not (math.isnan(value) and may_lack(by_id[row_id], each)):
                expected = each.value(by_id[row_id], rows)
                assert value == pytest.approx(expected, rel=1e-12, nan_ok=True), (row_id, each)


def observe(selector, rows):
    features = {name: [row.features[name] for row in rows] for name in rows[0].features}
    features["known"] = [row.known for row in rows]
    ids, times = [row.id for row in rows], [row.time for row in rows]
    selector.observe([row.y for row in rows], features, ids=ids, times=times)


def run(asked, rows, parts, restarts=()):
    selector = Selector(**OPTIONS)
    observe(selector, rows[:FIRST])
    assert selector.propose_expression("f", kept(asked))[0].status == "accepted"
    found = values_by_id(asked, selector.window)
    for number, part in enumerate(parts):
        observe(selector, rows[FIRST:][part])
        found |= values_by_id(asked, selector.window)
        if number in restarts:
            window = copy.deepcopy(selector.window)
            selector = Selector.restore(selector.snapshot(), window, selector.past.pages)
    return found


@settings(max_examples=25, parent=QUICK)
@given(st.lists(aggregates, min_size=2, max_size=4), SEEDS, st.sampled_from([0, 3, 60]))
def test_a_selector_in_any_blocks_and_across_restarts(asked, seed, lateness):
    rng = np.random.default_rng(seed)
    rows = make_rows(rng, 330, lateness, calm=FIRST)
    for number, row in enumerate(rows):
        row.came = row.label_came = number
    found = run(asked, rows, cuts(rng, 240), restarts=(1, 4))

    def may_lack(row, each):
        """At least the latest 80 rows are kept."""
        dropped = rows[: max(FIRST, row.came) - 80]
        return max(r.time for r in dropped) >= row.time - each.over

    assert len(found) == 320
    check(asked, found, rows, may_lack)
    again = run(asked, rows, cuts(rng, 240))
    assert np.array_equal([*found.values()], [again[key] for key in found], equal_nan=True)


@settings(max_examples=15, parent=QUICK)
@given(st.lists(aggregates, min_size=2, max_size=4), SEEDS, st.integers(40, 140))
def test_neither_a_later_row_nor_its_own_label_changes_a_rows_value(asked, seed, chosen):
    rng = np.random.default_rng(seed)
    rows = make_rows(rng, 150, lateness=3, calm=FIRST)
    changed = copy.deepcopy(rows)
    for row in changed[chosen:]:
        row.y, row.known = row.y + rng.normal(), row.time - 1
        row.x = rng.normal()
    ours, theirs = (run(asked, each, [slice(60)]) for each in (rows, changed))
    same = [row.id for row in rows[10 : chosen + 1]]
    assert np.array_equal([ours[i] for i in same], [theirs[i] for i in same], equal_nan=True)


def event_list(rng, rows):
    """Give each row's events in the order in which they come: whole, or in two halves."""
    timed = []
    for number, row in enumerate(rows):
        features = {"id": row.id, "time": row.time, "features": row.features}
        label = {"id": row.id, "y": row.y, "features": {"known": row.known}}
        delay = rng.choice([0, 2.5, 25.5, *[-1.5] * (number > FIRST + 2)])
        if delay:
            timed += [(number, row, features), (number + delay, row, label)]
        else:
            timed.append(
                (number, row, label | features | {"features": row.features | {"known": row.known}})
            )
    return sorted(timed, key=lambda each: each[0])


@settings(max_examples=12, parent=QUICK)
@given(st.lists(aggregates, min_size=2, max_size=4), SEEDS, st.sampled_from([0, 3]))
def test_the_service_with_late_labels_a_holdout_and_restarts(asked, seed, lateness):
    rng = np.random.default_rng(seed)
    rows, rig = make_rows(rng, 300, lateness, calm=FIRST), Rig(**OPTIONS, min_rows=30, holdout=0.2)
    events = event_list(rng, rows)
    proposed_at = sum(at < FIRST for at, *_ in events)
    for number, (_, row, event) in enumerate(events):
        row.came = number if "time" in event else row.came
        if "y" in event:  # When the earlier labels came is not recorded, but `known` is.
            row.label_came = row.came if number < proposed_at else number
    for row in rows:
        row.label_came = max(row.label_came, row.came)

    def send(some):
        rig.now += 1
        rig.send(rig.topics.observations, *({"model": "m", **event} for *_, event in some))

    def read():
        model = ServedModel("m", rig.store, 0, Outbox())
        model.load()
        return values_by_id(asked, model.selector.window, model._holdout.window)

    for event in events[:proposed_at]:
        send([event])
    assert rig.propose(name="f", expression=kept(asked))[0]["status"] == "accepted"
    found = read()
    for number, part in enumerate(cuts(rng, len(events) - proposed_at)):
        send(events[proposed_at:][part])
        whole = {row.id for row in rows if row.came < proposed_at + part.stop}
        found |= {row_id: values for row_id, values in read().items() if row_id in whole}
        if number % 3 == 1:
            rig.restart()
    assert len(found) > 280
    assert rig.events(rig.topics.dead_letters) == []
    check(asked, found, rows, lambda row, each: row.time - each.over <= rows[15].time)
