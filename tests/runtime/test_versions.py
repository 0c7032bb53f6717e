"""Algorithms side by side, and what a worker does with another release's stored values."""

import json
import zlib

import msgspec
import pytest

from stream_app.engine.errors import InputError
from stream_app.runtime.journal.transfer import check_export, export_model, open_export
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.events_out import Decision, read_event
from stream_app.wire.history import Acceptance, Digest, PointValues
from stream_app.wire.journal import Proposed, Record
from stream_app.wire.ledger import LedgerExtent, Slip
from stream_app.wire.packing import PackedColumn
from stream_app.wire.state import Aged, Chunk, Head, Listing, ModelState, Remembered, WaitingRow
from tests.compatibility.sample import make_sample
from tests.runtime.rig import Rig

KINDS = {
    tables.HEAD: Head,
    tables.LISTINGS: Listing,
    tables.STATES: ModelState,
    tables.ROWS: Chunk,
    tables.HELD_OUT: Chunk,
    tables.WAITING: Aged[WaitingRow],
    tables.REMEMBERED: Aged[Remembered],
    tables.PENDING: Proposed,
    tables.FACTS: PackedColumn,
    "point": PointValues,
    "acceptance": Acceptance,
    "decision": Digest,
    "extent": LedgerExtent,
    "lasting": Slip,
    "routine": Slip,
}


def test_two_algorithms_run_in_one_worker_and_an_order_moves_a_model(data):
    rig = Rig()
    rig.order("configure", model="old", settings={"algorithm": 1})
    for model in ("old", "m"):
        rig.observe(model=model, ids=data.ids, y=data.y, features={"a": data.a, "b": data.b})
    backfill = {"ids": data.ids, "values": data.y}
    assert rig.propose(model="old", name="a", **backfill)[0]["status"] == "held"
    assert rig.propose(name="a", **backfill)[0]["code"] == "name_in_use"

    moved = rig.order("configure", model="old", settings={"algorithm": 2})
    rig.restart()
    (answer,) = rig.propose(model="old", name="b", **backfill)
    assert (answer["code"], answer["wealth"]) == ("name_in_use", moved["wealth"])


def test_a_backfill_leaves_the_holdouts_observed_values_too(data):
    def score(backfill):
        rig = Rig(holdout=0.5, min_rows=100, disclosure="full")
        rig.observe(ids=data.ids, y=data.y, features={"a": data.a})
        model = ServedModel("m", rig.store, 0, [])
        model.load()
        training = set(model.selector.window.ids)
        values = [a if str(i) in training else 0 for i, a in enumerate(data.a)]
        fields = {"ids": data.ids, "values": values} if backfill else {}
        assert rig.propose(name="a", **fields)[0]["status"] == "accepted"
        return rig.order("evaluate")["evaluation"]

    assert score(backfill=True) == score(backfill=False)


def test_a_top_up_cannot_change_a_selected_field_that_rows_carry(data):
    rig = Rig(holdout=0.2, disclosure="full")
    rig.observe(ids=data.ids, y=data.y, features={"a": [None, *data.a[1:]]})
    rig.propose(name="a")
    before = rig.view["selected"], rig.order("evaluate")["evaluation"]
    assert rig.propose(name="a", ids=data.ids, values=data.noise)[0]["code"] == "name_in_use"
    assert (rig.view["selected"], rig.order("evaluate")["evaluation"]) == before
    assert rig.propose(name="a", ids=data.ids, values=data.a)[0]["code"] == "topped_up"
    assert rig.view["selected"][0]["coverage"] == 1


def maps_within(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from maps_within(each)


def test_no_unknown_field_is_dropped_at_any_depth_of_any_stored_value():
    sample, refused = make_sample(), set()
    values = [(Record, each.value) for each in sample.topics["stream-app.journal"]]
    for name, table in sample.tables.items():
        for key, value in table.items() if name != tables.OUTBOX else ():
            values.append((KINDS.get(name.split(":")[0]) or KINDS[key.split("/")[0]], value))
    for kind, value in values:
        plain = msgspec.msgpack.decode(value[1:-4])
        for fields in list(maps_within(plain)):
            fields["from_later"] = 1
            try:
                kept = stored.dump(stored.load(stored.dump(plain), kind, "it"))
                assert b"from_later" in kept, (kind, fields)
            except stored.FormatError:
                refused.add(kind)
            del fields["from_later"]
    assert refused >= {Record, *KINDS.values()} - {Aged[WaitingRow], PackedColumn, PointValues}


def test_state_with_an_unknown_field_halts_its_model_and_is_left_as_it_is(rig):
    states = rig.store.tables[0, tables.STATES]
    known, plain = states["m"], msgspec.msgpack.decode(states["m"][1:-4])
    plain["selector"]["settings"]["from_later"] = 1
    states["m"] = later = stored.dump(plain, "m")
    rig.restart()
    assert rig.propose(name="a") == []
    assert "unknown field `from_later`" in rig.view["problem"]
    assert states["m"] == later
    states["m"] = known
    rig.order("resume")
    assert (rig.view["state"], rig.view["accepted"]) == ("running", 1)


def test_an_export_with_an_unknown_table_is_refused(rig):
    export = open_export(export_model(rig.store, rig.settings, "m"))
    export.tables["later"] = {"a": b""}
    with pytest.raises(InputError, match="table 'later', from a newer release"):
        check_export(zlib.compress(stored.dump(export)), "file")


def test_an_export_opens_in_any_pieces_but_only_when_whole(rig):
    content = export_model(rig.store, rig.settings, "m")
    pieces = [content[at : at + 3] for at in range(0, len(content), 3)]
    assert stored.dump(open_export(pieces)) == zlib.decompress(content)
    with pytest.raises(InputError, match="cut short"):
        check_export(pieces[:-1], "file")


def test_a_model_that_an_older_release_halted_goes_on_by_itself(rig, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr("stream_app.runtime.journal.apply.NEWEST_ALGORITHM", 1)
        assert rig.propose(name="a") == []
        assert rig.view["state"] == "halted"
    listings = rig.store.tables[0, tables.LISTINGS]
    listings["m"] = b"\x01" + listings["m"][1:-4]
    rig.restart()
    rig.settle()
    assert (rig.view["state"], rig.view["rows"], rig.view["accepted"]) == ("running", 1000, 1)


def test_a_reader_takes_statuses_causes_and_fields_that_it_does_not_know(rig):
    rig.propose(name="a")
    (event,) = rig.events(rig.topics.decisions)
    event["data"] |= {"cause": "check", "by": "someone"}
    event["data"]["candidates"][0] |= {"status": "passed", "gain": 0.1}
    decision = read_event(json.dumps(event).encode(), Decision).data
    assert (decision.cause, decision.candidates[0].status) == ("check", "passed")
