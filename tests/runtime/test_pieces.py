"""The least topics that the service works with give what the largest do."""

import base64
import json

import numpy as np
import pytest

from stream_app.client import messages
from stream_app.engine.data.candidates import to_candidates
from stream_app.engine.data.rows import to_rows
from stream_app.engine.errors import InputError
from stream_app.runtime.journal.audit import audit_partition
from stream_app.runtime.journal.transfer import append_import, export_model
from stream_app.runtime.ports import Fetched, Outgoing, Place
from stream_app.wire import limits
from tests.faults import checker
from tests.runtime.rig import Rig

ROWS = 4000
IDS = [f"row-{n}" for n in range(ROWS)]
X = np.random.default_rng(5).normal(size=(ROWS, 30))
Y = X[:, 0] + X[:, 25] + np.random.default_rng(6).normal(size=ROWS)
FIELDS = {f"x{j}": X[:, j] for j in range(20)}


def with_rows(limit):
    rig = Rig(disclosure="full")
    rig.limit = limit
    room = messages.Room(rig, rig.topics.observations)
    rows = to_rows(Y, FIELDS, ids=IDS)
    rig.send(rig.topics.observations, *messages.observation_messages("m", rows, room))
    return rig


def propose(rig, events):
    for event in events(messages.Room(rig, rig.topics.candidates)):
        rig.send(rig.topics.candidates, *event.messages)


def backfills(values, names=None, ids=IDS):
    candidates = to_candidates(values, names, frozenset())
    return lambda room: messages.backfill_events({"model": "m", "id": "b"}, candidates, ids, room)


def fields(names):
    event = {"model": "m", "id": "f", "names": names, "categorical": names[-1:]}
    return lambda room: messages.field_events(event, room)


def decisions(rig):
    return [event["data"] for event in checker._distinct(rig, rig.topics.decisions)]


def answers(rig):
    return [(a["name"], a["code"]) for each in decisions(rig) for a in each["candidates"]]


@pytest.fixture
def small():
    return with_rows(limits.LEAST_MESSAGE_BYTES)


def test_the_topics_limit_changes_no_decision(small):
    large = with_rows(limits.RECORD_BYTES)
    for rig in (small, large):
        propose(rig, backfills(X[:, 20:], [f"b{j}" for j in range(10)]))
        propose(rig, fields([*FIELDS, *(f"absent{n}" for n in range(3000))]))
    assert len(large.decisions) == 2 < len(small.decisions)
    assert [each["candidate_id"] for each in decisions(small)] == ["b", "f"]
    assert answers(small) == answers(large)
    figures = [
        [a.get("p_value", 0) for a in decisions(rig)[0]["candidates"]] for rig in (small, large)
    ]
    # Rows that come in other blocks are summed in another order.
    np.testing.assert_allclose(*figures, rtol=1e-6)
    assert {each["name"] for each in small.view["selected"]} == {"x0", "b5"}


def test_names_that_alone_fill_a_message_are_shared_among_events(small):
    names = [f"{n:0>190}" for n in range(3000)]
    propose(small, fields(names))
    propose(small, backfills(np.ones((3, 3000)), [f"b{name}" for name in names], IDS[:3]))
    assert [name for name, _ in answers(small)] == names + [f"b{name}" for name in names]
    assert not small.events(small.topics.dead_letters)


def test_a_row_that_no_message_can_hold_is_refused_by_name(small):
    rows = to_rows([1, 2], {f"t{n}": ["a", "b" * 9000] for n in range(40)})
    with pytest.raises(InputError, match=r"in row 1 are more than the 262,144 .* to rows may"):
        messages.observation_messages("m", rows, messages.Room(small, "rows"))


def test_a_rebuild_knows_a_decision_that_was_published_in_parts(small):
    propose(small, fields([f"absent{n}" for n in range(3000)]))
    published = list(small.decisions)
    small.store.tables.clear()
    small.restart()
    small.settle()
    assert (small.decisions, small.view["state"]) == (published, "running")
    (finding,) = audit_partition(small, small.settings, 0, None, None)
    assert (finding.confirmed, finding.refuted) == (1, [])


def test_an_export_and_a_snapshot_travel_in_pieces(small):
    export = export_model(small.store, small.settings, "m")
    assert len(export) > 2 * small.limit
    append_import(small, small.settings, "copy", export, import_id="i", replace=False)
    for _ in range(3):
        small.wait(400)
    assert "4,000 rows" in small.decisions[-1]["note"]
    journal = Place(small.topics.journal, 0)
    small.firsts[journal] = len(small.messages[journal])
    small.store.tables.clear()
    small.restart()
    small.settle()
    assert small.view["rows"] == ROWS


def test_a_dead_letter_keeps_all_of_a_message_that_nearly_fills_the_limit(small):
    small.send(small.topics.observations, original := bytes(range(250)) * 1000)
    (letter,) = checker._distinct(small, small.topics.dead_letters)
    assert base64.b64decode(letter["data"]["original"]) == original
    assert len(small.events(small.topics.dead_letters)) == 2


def journal_one_block(rig):
    """Leave a record in pieces in the journal, unapplied. Give its messages."""
    block = {"model": "m", "y": [1] * 30_000, "features": {"x0": [2] * 30_000}}
    source, journal = Place(rig.topics.observations, 0), Place(rig.topics.journal, 0)
    offset, before = len(rig.messages[source]), len(rig.messages[journal])
    rig.append([Outgoing(source, None, json.dumps(block).encode())])
    rig.node.assign([source])
    rig.node.handle({source: Fetched(rig.messages[source][offset:], offset + 1, offset + 1)}, 0)
    assert len(rig.messages[journal]) > before + 2
    return rig.messages[journal][before:]


@pytest.mark.parametrize("expired", [False, True])
def test_a_record_counts_when_whole_though_its_first_piece_came_before_a_restart(small, expired):
    first, *rest = journal_one_block(small)
    journal = Place(small.topics.journal, 0)
    del small.messages[journal][first.offset + 1 :]
    small.restart()
    small.settle()
    assert small.view["counts"]["observations"] == ROWS
    small.messages[journal] += rest
    small.firsts[journal] = first.offset + expired
    small.restart()
    small.settle()
    assert small.view["counts"]["observations"] == ROWS + 30_000 * (not expired)
    assert ("lacks some of its pieces" in (small.view.get("problem") or "")) == expired
