"""What is pending adds no work to a row, and sparing that work changes no answer."""

import difflib
from collections import Counter

import pytest

from stream_app.engine.data.window import Window
from stream_app.runtime.model import late_labels
from stream_app.runtime.model.backfill import BackfillProposal
from stream_app.runtime.model.pending import PendingCandidates
from stream_app.runtime.model.proposal import CarriedProposal
from stream_app.runtime.storage import tables
from tests.runtime.rig import Rig
from tests.runtime.waiting_story import facts, tell


@pytest.fixture
def calls(monkeypatch):
    counted = Counter()

    def count(owner, name):
        original = getattr(owner, name)

        def counting(*args, **more):
            counted[name] += 1
            return original(*args, **more)

        monkeypatch.setattr(owner, name, counting)

    for owner in (CarriedProposal, BackfillProposal):
        count(owner, "shortfalls")
        count(owner, "concerns")
    count(CarriedProposal, "is_barred")
    count(difflib.SequenceMatcher, "__init__")
    count(Window, "column")
    return counted


@pytest.mark.parametrize("settings", [{}, {"weight": "w"}, {"baseline": "typo"}])
def test_candidates_on_names_that_no_row_has_add_no_work_to_a_row(data, calls, settings):
    rig = Rig(**settings)
    rig.observe(y=data.y, features={"a": data.a, "w": [1] * 1000})

    def work():
        calls.clear()
        for start in (0, 1, 2, 400):
            size = 1 if start < 400 else 600
            rig.observe(y=data.y[start:][:size], features={"a": [1] * size, "w": [1] * size})
        return dict(calls)

    alone = work()
    for index in range(10):
        rig.propose(names=[f"b{index}", f"c{index}"])
        rig.propose(name=f"e{index}", expression=f"a * typo{index}")
        rig.propose(name=f"v{index}", ids=["x", "y"], values=[1, 2])
    assert rig.view["pending_candidates"] == 40
    assert work() == alone


def test_only_the_first_few_names_of_an_event_get_a_spelling(rig, calls):
    answers = rig.propose(names=["noize", *(f"typo{index}" for index in range(500))])
    assert answers[0]["reason"].endswith("did you mean 'noise'?")
    assert answers[-1]["reason"] == "No row in the window carries 'typo499'."
    rig.wait(86_401)
    assert (rig.view["pending_candidates"], calls["__init__"]) == (0, 5)


@pytest.mark.parametrize("kind", ["field", "backfill"])
def test_a_candidate_whose_rows_trickle_in_is_looked_at_a_few_times(data, calls, kind):
    rig = Rig(min_rows=100)
    values = {"ids": data.ids[:250], "values": data.a[:250]} if kind == "backfill" else {}
    rig.propose(name="a", **values)
    for row in range(250 if values else 100):
        assert rig.view["tested"] == 0
        rig.observe(id=row, y=data.y[row], features={} if values else {"a": data.a[row]})
    assert (rig.view["tested"], calls["shortfalls"] <= 5) == (1, True)


def test_a_commit_does_not_write_the_pending_names_again(rig, data):
    def state_bytes():
        return len(rig.store.tables[0, tables.STATES]["m"])

    before = state_bytes()
    rig.propose(id="many", names=["noise", *(f"name{index}" for index in range(3_000)), "b"])
    assert state_bytes() < before + 1_000
    rig.restart()
    rig.observe(y=data.y, features={"b": data.b})
    assert [each["name"] for each in rig.decisions[-1]["candidates"]] == ["b"]
    (pending,) = rig.view["pending"]
    assert (rig.view["pending_candidates"], pending["names"][0]) == (3_000, "name0")


def test_a_row_reads_only_its_own_fields(rig, monkeypatch):
    rig.observe(y=1, features={f"f{index}": 1 for index in range(1_500)})
    monkeypatch.setattr("stream_app.engine.data.sparse.SparseField.entries", pytest.fail)
    rig.observe(y=2, features={"a": 1})
    rig.observe(y=3)
    assert (rig.view["state"], rig.view["rows"], rig.view["featureless"]) == ("running", 1003, 1)


@pytest.mark.parametrize("seed", range(4))
def test_the_answers_are_those_of_looking_at_everything_and_joining_at_once(seed, monkeypatch):
    algorithm = 1 + seed % 2
    with monkeypatch.context() as patch:
        patch.setattr(late_labels, "_MOST_SLICED", 7)
        spared = facts(tell(seed, restarts=True, algorithm=algorithm))
    monkeypatch.setattr(PendingCandidates, "_is_quiet", lambda *_: False)
    monkeypatch.setattr(PendingCandidates, "_bar", lambda *_: False)
    assert spared == facts(tell(seed, algorithm=algorithm))
    assert len(spared[0]) > 15


def test_a_top_up_that_comes_again_after_its_id_is_forgotten_leaves_the_table_whole(data):
    rig = Rig(remember_seconds=1)
    rig.propose(id="first", name="b", ids=data.ids[:500], values=data.b[:500])
    for _ in range(2):
        rig.wait(2)
        rig.propose(id="more", name="b", ids=data.ids[500:], values=data.b[500:])
    rig.restart()
    rig.observe(ids=data.ids, y=data.y)
    assert (rig.view["accepted"], rig.damage, rig.store.tables[0, "pending:m"]) == (1, 0, {})
