"""Class labels, and the rows and orders that a model's settings rule out."""

import base64
import json

import numpy as np
import pytest

from stream_app.client import messages
from stream_app.engine.data.rows import to_rows
from stream_app.runtime.journal.transfer import append_import, export_model
from stream_app.runtime.ports import Place
from stream_app.wire import limits
from stream_app.wire.sources import TopicMapping
from tests.runtime.rig import ROOM, Rig

X, NOISE = np.random.default_rng(2).normal(size=(2, 1000))
LABELS = np.where(X + NOISE > 0, "fraud", "fine").tolist()
IDS = list(map(str, range(1000)))
OWN = {"family": "binomial", "baseline": "score", "weight": "w"}


def letters(rig):
    """Give each once. A restart sends the last of them again."""
    values = dict.fromkeys(each.value for each in rig.messages[Place(rig.topics.dead_letters, 0)])
    found = [json.loads(value)["data"] for value in values]
    return [each | {"original": base64.b64decode(each["original"])} for each in found]


def row(row_id, y=1, **features):
    return {"model": "m", "id": row_id, "y": y, "features": {"score": 0.5, "w": 1} | features}


@pytest.mark.parametrize("form", ["rows", "json", "arrow", "mapped", "late"])
def test_text_labels_come_in_every_form_and_survive_a_restart_and_an_export(form):
    rig = Rig([TopicMapping(topic="own", model="m", id="id", target="kind")], disclosure="full")
    rig.order("configure", settings={"family": "binomial"})
    rows = list(zip(IDS, LABELS, X.tolist(), strict=True))
    block = {"model": "m", "ids": IDS, "features": {"x": X.tolist()}}
    sent = {
        "rows": [{"model": "m", "id": i, "y": y, "features": {"x": x}} for i, y, x in rows],
        "json": [block | {"y": LABELS}],
        "arrow": messages.observation_messages("m", to_rows(LABELS, {"x": X}, ids=IDS), ROOM),
        "mapped": [{"id": i, "kind": y, "x": x} for i, y, x in rows],
        "late": [block, {"model": "m", "ids": IDS, "y": LABELS}],
    }
    rig.send("own" if form == "mapped" else rig.topics.observations, *sent[form])
    other = Rig()
    content = export_model(rig.store, rig.settings, "m")
    append_import(other, other.settings, "m", content, import_id="i", replace=False)
    other.settle()
    rig.restart()
    (answer,) = rig.propose(name="x")
    assert (answer["status"], answer["rows"], letters(rig)) == ("accepted", 1000, [])
    assert other.propose(name="x") == [answer]
    assert rig.view["selected"][0]["estimates"][0]["value"] > 1


@pytest.mark.parametrize("algorithm", [1, 2])
def test_a_text_label_for_numbers_gets_its_own_bytes_back_and_creates_no_model(algorithm):
    rig, message = Rig(algorithm=algorithm), b'{"model": "m",   "id": "r1", "y": "word"}'
    rig.send(rig.topics.observations, message)
    rig.restart(offsets_committed=False)
    rig.settle()
    (letter,) = letters(rig)
    assert (letter["reason"], letter["original"], letter["truncated"]) == (
        "wrong_type",
        message,
        False,
    )
    assert "'y' at index 0 (row 'r1'): a label must be a number, not 'word'" in letter["cause"]
    assert rig.view is None
    rig.observe(y=[1, "word", 2])
    rig.observe(y=3)
    # Release 1 refused the whole of such a block.
    assert (rig.view["rows"], rig.view["counts"]["refused"]) == {1: (1, 4), 2: (3, 2)}[algorithm]


def test_the_journal_keeps_no_original_where_the_settings_file_names_classes():
    rig = Rig(family="binomial")
    rig.observe(y="fraud")
    (record,) = rig.messages[Place(rig.topics.journal, 0)]
    assert (b"originals" in record.value, rig.view["rows"]) == (False, 1)


@pytest.mark.parametrize(
    ("family", "bad", "words"),
    [
        ("binomial", row("bad", w=-1), "'w' at index 0 (row 'bad'): a weight"),
        ("binomial", row("bad", score=3), "'score' at index 0 (row 'bad'): a probability"),
        ("binomial", row("bad", None, score="high"), "'score' at index 0 (row 'bad')"),
        ("poisson", row("bad", -1), "'y' at index 0 (row 'bad'): a count"),
    ],
)
def test_a_bad_row_is_refused_alone_however_the_runs_are_cut(family, bad, words):
    events = [row("a"), bad | {"features": bad["features"] | {"own": "text"}}, row("b", other=2)]

    def outcome(cuts):
        rig = Rig(**OWN | {"family": family})
        for some in cuts:
            rig.send(rig.topics.observations, *some)
        return rig.view, rig.messages[Place(rig.topics.dead_letters, 0)], letters(rig)

    view, _, (letter,) = together = outcome([events])
    assert together == outcome([each] for each in events)
    assert (view["rows"], view["waiting"], view["counts"]["refused"]) == (2, 0, 1)
    assert (view["wealth"], letter["offset"]) == (0.05, 1)
    assert words in letter["cause"]
    assert json.loads(letter["original"])["features"]["own"] == ["text"]


def test_a_blocks_refused_rows_can_be_mended_and_sent_again(monkeypatch):
    rig, weights = Rig(**OWN, holdout=0.5), [-1 if i % 10 == 3 else 1 for i in range(1000)]
    rig.observe(ids=IDS, y=LABELS, features={"w": weights, "x": X.tolist()})
    (letter,) = letters(rig)
    assert "Rows refused: 100 of 1,000" in letter["cause"]
    assert rig.view["rows"] + rig.view["holdout"]["rows"] == 900
    event = json.loads(letter["original"])
    assert (event["ids"], event["features"]["x"]) == (IDS[3::10], X[3::10].tolist())
    event["features"]["w"] = [1] * 100
    rig.send(rig.topics.observations, event)
    assert rig.view["rows"] + rig.view["holdout"]["rows"] == 1000

    monkeypatch.setattr(limits, "EVENT_BYTES", 5000)
    rig.observe(ids=list(range(500)), features={"w": [-1] * 500})
    pieces = [json.loads(each["original"]) for each in letters(rig)[1:]]
    assert (len(pieces), [i for each in pieces for i in each["ids"]]) == (2, IDS[:500])
    assert len({each["id"] for each in rig.events(rig.topics.dead_letters)}) == 3


@pytest.mark.parametrize("together", [False, True])
def test_rows_that_waited_while_the_settings_changed_are_checked_when_whole(together):
    rig = Rig()
    rig.observe(ids=["bad", "mended", "good"], features={"score": [3, 3, 0.5], "x": [7, 8, 9]})
    rig.order("configure", settings=OWN)
    events = [{"model": "m", "id": each, "y": "yes"} for each in ("bad", "good", "mended")]
    events[2]["features"] = {"score": 0.1}
    events.append(row("bad", None))
    for some in [events] if together else [[each] for each in events]:
        rig.send(rig.topics.observations, *some)
    (letter,) = letters(rig)
    whole = {"model": "m", "ids": ["bad"], "y": ["yes"], "features": {"score": [3], "x": [7]}}
    assert (json.loads(letter["original"]), letter["offset"]) == (whole, 1)
    assert (rig.view["rows"], rig.view["waiting"], rig.view["counts"]["refused"]) == (2, 1, 1)


def test_a_refused_label_leaves_its_features_waiting():
    rig = Rig(family="poisson")
    rig.observe(id="r", features={"x": 1})
    rig.observe(id="r", y=-1)
    rig.observe(id="r", y=1)
    assert (rig.view["counts"]["joined"], rig.view["featureless"]) == (1, 0)


@pytest.mark.parametrize("more", [{}, {"window": 5000}])
@pytest.mark.parametrize("bad", range(4))
def test_settings_that_stored_rows_break_are_refused_and_nothing_is_lost(more, bad):
    rig = Rig(holdout=0.5)
    rig.observe(ids=IDS, y=X.tolist(), features={"w": [-1 if i == bad else 1 for i in range(1000)]})
    before = rig.view
    answer = rig.order("configure", settings={"weight": "w", "min_rows": 7} | more)
    assert answer["refused"]
    assert f"(row '{bad}'): a weight must be" in answer["note"]
    rig.restart()
    rig.order("resume")
    assert rig.view == before


def test_algorithm_1_refuses_the_settings_until_an_order_moves_it():
    rig = Rig(algorithm=1)
    rig.observe(y=(X > 0).tolist(), features={"x": X.tolist(), "n": NOISE.tolist()})
    rig.propose(name="x")
    wealth, own = rig.view["wealth"], {"family": "binomial", "groups": ["user", "shop"]}
    answer = rig.order("configure", settings=own)
    assert answer["refused"]
    assert "algorithm=2" in answer["note"]
    assert not rig.order("configure", settings=own | {"algorithm": 2})["refused"]
    assert (rig.view["wealth"], list(rig.view["settings"]["groups"])) == (wealth, ["user", "shop"])


def test_one_name_stands_for_a_list_and_names_are_bounded():
    rig = Rig()
    rig.order("configure", settings={"groups": "user"})
    assert list(rig.view["settings"]["groups"]) == ["user"]
    rig.order("configure", settings={"baseline": "s" * 201})
    assert [each["reason"] for each in letters(rig)] == ["too_large"]


def test_a_baseline_that_no_row_has_gets_a_clear_answer_and_spends_nothing():
    rig = Rig(baseline="scor")
    rig.observe(ids=IDS, y=X.tolist(), features={"x": X.tolist(), "score": NOISE.tolist()})
    for (answer,) in (rig.propose(name="x"), rig.propose(name="b", ids=IDS, values=X.tolist())):
        assert (answer["status"], answer["code"]) == ("skipped", "missing_field")
        assert answer["reason"] == rig.view["untestable"]
    assert "needs the field 'scor'" in rig.view["untestable"]
    assert (rig.view["wealth"], rig.view["tested"], rig.view["state"]) == (0.05, 0, "running")


@pytest.mark.parametrize("fields", [{"name": "x"}, {"name": "b", "ids": IDS, "values": [*X]}])
def test_min_rows_counts_only_rows_with_a_score(fields):
    rig, scores = Rig(baseline="score"), NOISE.tolist()
    features = {"x": X.tolist(), "score": scores[:100] + [None] * 900}
    rig.observe(ids=IDS, y=(X + NOISE + X[::-1]).tolist(), features=features)
    (answer,) = rig.propose(**fields)
    assert (answer["status"], answer["rows"]) == ("pending", 100)
    assert "900 lack a baseline" in answer["reason"]
    rig.observe(ids=IDS, features={"score": scores})
    assert (rig.view["accepted"], rig.decisions[-1]["candidates"][0]["rows"]) == (1, 1000)


def test_a_field_that_the_settings_name_is_no_candidate():
    assert Rig(baseline="score").propose(name="score")[0]["code"] == "reserved"


def test_a_part_of_the_id_can_be_carried_as_the_entity():
    mapping = TopicMapping(
        topic="t", model="m", id=("user", "n"), target="y", features=("*", "user")
    )
    rig = Rig([mapping], groups=["user"])
    rig.send("t", {"user": "u", "n": 1, "y": 2})
    assert (rig.view["rows"], rig.view["untestable"]) == (1, None)
