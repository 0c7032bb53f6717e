import math

import numpy as np
import pytest

from stream_app.runtime.model.served import ServedModel
from stream_app.wire import limits
from stream_app.wire.sources import TopicMapping
from tests.runtime.rig import Rig

X, Y = [1, 2, 3, 4], [2, 4, 5, 9]


def stored_window(rig, name="m"):
    model = ServedModel(name, rig.store, 0, [])
    model.load()
    return model.selector.window


def rows_of(rig):
    window = stored_window(rig)
    return sorted(zip(window.ids, window.column("x").tolist(), window.y.tolist(), strict=True))


def slope(rig):
    window = stored_window(rig)
    return np.polyfit(window.column("x"), window.y, 1)[0]


@pytest.mark.parametrize("seed", range(20))
def test_features_and_labels_join_in_any_order_and_any_batches_across_restarts(seed):
    rng, rig = np.random.default_rng(seed), Rig()
    events = [{"id": i, "features": {"x": X[i]}} for i in range(4)]
    events += [{"id": i, "features": {"tag": "t"}, "time": 50 - i} for i in range(4)]
    events += [{"id": i, "y": Y[i]} for i in range(4)]
    for batch in np.array_split(rng.permutation(events), rng.integers(1, 7)):
        rig.send(rig.topics.observations, *({"model": "m", **event} for event in batch))
        rig.wait(2 * 86_400)
        rig.restart()
    assert rows_of(rig) == list(zip("0123", X, Y, strict=True))
    window = stored_window(rig)
    order = window.time_order()
    assert [window.ids[i] for i in (range(4) if order is None else order)] == list("3210")
    assert window.column("tag").tolist() == ["t"] * 4
    assert (rig.view["waiting"], rig.view["featureless"]) == (0, 0)
    assert not rig.store.tables[0, "waiting:m"]


def test_a_label_alone_enters_at_once_and_a_corrected_one_replaces_it():
    rig = Rig()
    rig.observe(id="r", y=1)
    assert (rig.view["rows"], rig.view["featureless"]) == (1, 1)
    rig.observe(id="r", features={"x": 5})
    rig.observe(id="r", y=0)
    assert rows_of(rig) == [("r", 5, 0)]


def test_waiting_rows_expire_by_age_and_by_count_and_are_counted():
    rig = Rig(max_waiting=3, label_seconds=100)
    rig.observe(ids=[0, 1, 2, 3], features={"x": X})
    assert set(rig.store.tables[0, "waiting:m"]) == set("123")
    rig.wait(60)
    rig.observe(id=2, y=5)
    rig.observe(id=4, features={"x": 7})
    rig.wait(45)
    counts = rig.view["counts"]
    assert (rig.view["waiting"], counts["joined"], counts["unmatched"]) == (1, 1, 3)


def test_a_row_with_no_label_and_no_id_is_left_out_and_counted():
    rig = Rig()
    rig.observe(y=[2, 4, math.nan, 9], features={"x": X})
    assert (rig.view["rows"], rig.view["counts"]["unlabelled"]) == (3, 1)
    assert slope(rig) == pytest.approx(2.357, abs=5e-4)


def test_rows_delivered_again_after_a_restart_count_once_although_cut_differently():
    rig = Rig()
    events = [{"model": "m", "y": y, "features": {"x": x}} for x, y in zip(X, Y, strict=True)]
    rig.send(rig.topics.observations, *events[:3])
    rig.restart(offsets_committed=False)
    rig.send(rig.topics.observations, events[3])
    rig.restart(offsets_committed=False)
    rig.settle()
    assert (rig.view["rows"], slope(rig)) == (4, pytest.approx(2.2))


@pytest.mark.parametrize("ids", [range(600), [n % 20 for n in range(600)]], ids=["new", "updates"])
def test_storage_stays_within_a_few_windows(ids):
    rig = Rig(window=20)
    for number, row_id in enumerate(ids):
        rig.observe(id=row_id, y=number)
        assert len(rig.store.tables[0, "rows:m"]) <= 60
    assert sorted(stored_window(rig).y) == list(range(580, 600))


def test_a_commit_writes_the_batch_and_not_the_window(rig):
    before = dict(rig.store.tables[0, "rows:m"])
    rig.observe(y=1, features={"a": 1})
    (written,) = set(rig.store.tables[0, "rows:m"].values()) - set(before.values())
    assert len(written) < 200


def test_fields_beyond_the_limit_are_reported_and_their_rows_kept(monkeypatch):
    monkeypatch.setattr(limits, "COLUMNS", 2)
    rig = Rig()
    rig.observe(y=1, features={"a": 1, "b": 1})
    rig.observe(y=2, features={"a": 2, "c": 2})
    (letter,) = rig.data(rig.topics.dead_letters)
    assert (letter["reason"], letter["offset"], "'c'" in letter["cause"]) == (
        "too_many_fields",
        1,
        True,
    )
    assert (rig.view["rows"], stored_window(rig).names) == (2, ["a", "b"])


def test_models_beyond_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MODELS_PER_PARTITION", 2)
    rig = Rig()
    rig.send(rig.topics.observations, *({"model": name, "y": 1} for name in "abca"))
    (letter,) = rig.data(rig.topics.dead_letters)
    assert (letter["reason"], letter["offset"]) == ("too_many_models", 2)
    assert (set(rig.store.tables[0, "states"]), len(stored_window(rig, "a"))) == ({"a", "b"}, 2)


def test_one_topic_feeds_several_models_and_one_models_refusal_spares_the_other():
    rig = Rig(TopicMapping(topic="t", model=target, target=target) for target in ("p", "q"))
    rig.send("t", {"p": 1, "q": 2}, None, {"p": 3, "q": "late"})
    assert stored_window(rig, "p").y.tolist() == [1, 3]
    assert stored_window(rig, "q").y.tolist() == [2]
    (letter,) = rig.data(rig.topics.dead_letters)
    assert (letter["topic"], letter["offset"]) == ("t", 2)
    assert letter["cause"].startswith("for model 'q'")
