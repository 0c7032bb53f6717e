"""Seeded schedules of faults, and proof that the checker notices a broken safeguard."""

from collections import Counter

import pytest

from stream_app.runtime.intake import Intake
from stream_app.runtime.journal.attempts import Attempts
from stream_app.runtime.model.ledger import Ledger
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Outage
from stream_app.runtime.storage import tables
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.wire.snapshot import Manifest
from stream_app.wire.state import Unsaved
from tests.faults.fakes import FakeStore
from tests.faults.schedules import ExpiringRestore, play
from tests.faults.violation import Violation

_WRITES = (
    "append to journal",
    "append to decisions",
    "redis claim",
    "redis commit",
    "group commit",
)
_SAVES = ("to snapshots", "of a seal", "of tombstones")


def test_twenty_schedules():
    assert sum(map(play, range(100, 120)), Counter())["accepted"]


@pytest.mark.long
def test_a_hundred_schedules():
    tally = sum(map(play, range(100)), Counter())
    faults = ("kill before", "kill after", "freeze before", "freeze after", "refusal", "lost reply")
    expected = {f"{fault}: {write}" for fault in faults for write in _WRITES}
    expected |= {"part: append to journal", "late arrival: append to decisions", "model failure"}
    expected |= {"doubtful reply: append to journal"}
    expected |= {f"kill {when}: append {what}" for when in ("before", "after") for what in _SAVES}
    expected |= {"part: append to snapshots", "late arrival: append of a seal", "lose both"}
    expected |= {
        "flip bit",
        "damage found",
        "deadly record",
        "truncated journal",
        "recreated journal",
    }
    expected |= {"accepted", "rejected", "pending", "skipped", "confirmed", "evaluations"}
    expected |= {"passed", "retired", "entries forgotten", "entries of replacements"}
    expected |= {f"entries of {action}" for action in ("check", "adopt", "retire", "transfer")}
    expected |= {"aggregates_kept", "tables_kept", "table_updates"}
    expected |= {"steps with held rows", "steps with unsaved models", "refusal: kafka poll"}
    assert expected | {"pieces", "parts"} <= tally.keys()


def test_the_journal_expires_up_to_the_snapshot_of_a_model_that_is_being_restored():
    assert any(play(n, ExpiringRestore)["expiry held back by a restore"] for n in range(30))


def test_a_seed_gives_one_schedule():
    assert play(3) == play(3)


def break_fence(patch):
    def commit(store, lease, writes):
        store.leases[lease.partition] = lease
        return MemoryStore.commit(store, lease, writes)

    patch.setattr(FakeStore, "commit", commit)


def break_check_of_offsets(patch):
    receive = ServedModel._receive

    def forgetful(model, *arguments):
        model.state.seen.clear()
        receive(model, *arguments)

    patch.setattr(ServedModel, "_receive", forgetful)


def break_check_of_ids(patch):
    patch.setattr("stream_app.runtime.model.announcer.Announcer.recall", lambda *_: None)


def break_outbox(patch):
    commit = FakeStore.commit

    def without_outbox(store, lease, writes):
        return commit(store, lease, [each for each in writes if each.table != tables.OUTBOX])

    patch.setattr(FakeStore, "commit", without_outbox)


def break_wait_for_the_journal(patch):
    take = Intake.take

    def careless(*arguments):
        try:
            return take(*arguments)
        except Outage:
            return len(arguments[2]), []

    patch.setattr(Intake, "take", careless)


def break_bookmarks_of_held_rows(patch):
    patch.setattr("stream_app.runtime.trickle.HeldRows.first_offsets", lambda _: {})


def break_notes_on_unsaved_models(patch):
    def from_too_late(since, *rest):
        return Unsaved(since + 1, *rest)

    patch.setattr("stream_app.runtime.journal.unsaved.Unsaved", from_too_late)


def break_check_for_gaps(patch):
    patch.setattr("stream_app.runtime.slot.Slot.own_in_turn", lambda slot: slot.own)


def break_check_of_history(patch):
    patch.setattr("stream_app.runtime.journal.opening.is_whole", lambda *_: True)


def break_checksums(patch):
    patch.setattr("stream_app.wire.stored._checksum", lambda *_: b"none")


def break_positions_in_snapshots(patch):
    patch.setattr(Manifest, "position", lambda manifest, _: manifest.head.offset)


def break_count_of_deaths(patch):
    patch.setattr(Attempts, "verdict", lambda *_: None)


def break_ledger_of_orders(patch):
    note = Ledger.note

    def without_orders(ledger, decision, request, statuses):
        if decision.cause != "control":
            note(ledger, decision, request, statuses)

    patch.setattr(Ledger, "note", without_orders)


@pytest.mark.parametrize(
    ("sabotage", "seeds", "symptom"),
    [
        (break_fence, range(0, 500, 10), "counted|replay|two contents|halted|, not |[1-9] unsent"),
        (break_check_of_offsets, range(0, 500, 10), "counted|paid more than once"),
        (break_check_of_ids, range(0, 500, 10), "paid more than once"),
        (break_outbox, range(0, 500, 10), "came in place of|got no|replay gives"),
        (break_wait_for_the_journal, range(0, 500, 10), "neither journalled nor|was overtaken"),
        (break_bookmarks_of_held_rows, range(0, 500, 10), "neither journalled nor|was overtaken"),
        (break_notes_on_unsaved_models, range(0, 500, 10), "counted|replay|halted|, not "),
        (break_check_for_gaps, range(0, 500, 10), "counted|got no|replay|'s (table|rows)|contents"),
        (break_check_of_history, range(9, 500, 10), "without its history|never settled"),
        (
            break_checksums,
            range(8, 500, 10),
            "halted|, not |replay|never settled|counted|in place of",
        ),
        (break_positions_in_snapshots, range(2, 900, 10), "halted|, not |replay|counted|got no"),
        (break_count_of_deaths, range(7, 500, 10), "never settled"),
        (break_ledger_of_orders, range(0, 500, 10), "ledger"),
    ],
)
def test_a_broken_safeguard_is_caught(sabotage, seeds, symptom, monkeypatch):
    sabotage(monkeypatch)
    with pytest.raises(Violation, match=symptom) as caught:
        list(map(play, seeds))
    assert "Seed" in caught.value.__notes__[0]
