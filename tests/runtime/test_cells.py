"""`max_cells`, and the working memory of one record."""

import numpy as np
import pytest

from stream_app.engine.errors import InputError
from stream_app.runtime.journal.transfer import append_import, export_model
from stream_app.runtime.model import late_labels
from stream_app.runtime.ports import Place
from stream_app.runtime.storage import row_chunks
from stream_app.wire import limits
from stream_app.wire.model_settings import ModelSettings
from tests.memory import within
from tests.runtime.rig import Rig
from tests.runtime.test_loading import loaded

LIMIT = 100_000


def numbers(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).round(2)


def send(rig, start, count, fields, **more):
    X = numbers(start, fields + 1, count)
    features = {f"x{index}": column.tolist() for index, column in enumerate(X[1:])}
    rig.observe(y=X[:2].sum(axis=0).tolist(), features=features | more.pop("features", {}), **more)


def letters(rig):
    return [(each["reason"], each["cause"]) for each in rig.data(rig.topics.dead_letters)]


def cells(rig):
    model = loaded(rig)
    return model.selector.window.count_cells() + model._holdout.window.count_cells()


BLOCKS = {
    "fields": lambda rig, at: send(rig, at, 200, 80),
    "texts": lambda rig, at: send(
        rig, at, 200, 1, features={"note": [f"{at + i}{'x' * 600}" for i in range(200)]}
    ),
    "ids": lambda rig, at: send(rig, at, 200, 20, ids=[f"{at + i:0256}" for i in range(200)]),
    "late labels": lambda rig, at: (
        rig.observe(ids=[*range(at, at + 200)], features={f"x{j}": [1] * 200 for j in range(60)}),
        rig.observe(ids=[*range(at, at + 200)], y=[1] * 200),
    ),
}


@pytest.mark.parametrize(("kind", "holdout"), [*((kind, 0) for kind in BLOCKS), ("fields", 0.5)])
def test_rows_beyond_the_bound_shorten_the_window_and_a_dead_letter_says_so(kind, holdout):
    rig = Rig(max_cells=LIMIT, holdout=holdout)
    for start in range(0, 2_400, 200):
        BLOCKS[kind](rig, start)
        assert cells(rig) <= LIMIT
    ((reason, cause),) = letters(rig)
    kept = rig.view["kept_rows"]
    assert (reason, rig.view["rows"], cells(rig) > 0.8 * LIMIT) == ("too_many_cells", kept, True)
    assert f"max_cells=100,000, so its window now keeps the latest {kept:,} rows" in cause
    assert "configure MODEL max_cells=" in cause


def test_a_short_category_counts_as_a_number_does():
    rig = Rig()
    rig.observe(y=[1] * 1_000, features={"gate": ["north", "south"] * 500})
    assert cells(rig) == 5 * 1_000 + 2 * 12 + 1


def cut_story(rig, between):
    for start in range(0, 2_400, 200):
        wide = {f"rare{start}.{j}": [1, *[None] * 199] for j in range(30)}
        send(rig, start, 200, 70 if start < 1_600 else 5, features=wide)
        between(rig)
        if start in (600, 1_800):
            rig.propose(names=["x0", "x1", "x2"])
        if start == 1_600:
            rig.order("configure", settings={"max_cells": 2 * LIMIT})
    return outcome(rig)


def outcome(rig):
    """A restart may publish the last commit's events again."""
    topics = (rig.topics.dead_letters, rig.topics.decisions)
    return rig.view, *({each.value for each in rig.messages[Place(t, 0)]} for t in topics)


def test_a_cut_depends_on_neither_restarts_nor_commits_and_survives_an_export():
    rig = Rig(max_cells=LIMIT, holdout=0.1)
    told = cut_story(rig, lambda _: None)
    assert (told[0]["kept_rows"], len(told[1]), told[0]["accepted"]) == (None, 1, 1)
    assert 1_200 < told[0]["rows"] < 2_000

    rebuilt = Rig()
    rebuilt.messages[Place(rig.topics.journal, 0)] = rig.messages[Place(rig.topics.journal, 0)]
    rebuilt.settle()
    assert outcome(rebuilt) == told
    assert cut_story(Rig(max_cells=LIMIT, holdout=0.1), Rig.restart) == told

    copy, export = Rig(), export_model(rig.store, rig.settings, "m")
    append_import(copy, copy.settings, "m", export, import_id="i", replace=False)
    copy.settle()
    assert (copy.view["rows"], cells(copy)) == (told[0]["rows"], cells(rig))


def test_a_huge_window_stops_growing_while_it_has_room_for_a_few_features():
    rig = Rig(window=10_000_000, max_cells=LIMIT)
    for start in range(4):
        send(rig, start, 1_500, 1)
    assert (rig.view["rows"], len(letters(rig))) == (LIMIT // (3 * (8 + 3)), 1)
    assert rig.propose(name="x0")[0]["status"] == "accepted"


def test_an_order_lets_rows_go_only_if_it_names_the_bound():
    rig = Rig(max_cells=LIMIT)
    send(rig, 0, 2_000, 10)
    inputs = {"baseline_inputs": [f"x{j}" for j in range(1, 10)]}
    refused = rig.order("configure", settings=inputs)
    assert (refused["refused"], rig.view["rows"]) == (True, 2_000)
    assert "takes 714,000 cells" in refused["note"]
    rig.order("configure", settings={**inputs, "max_cells": 714_000})
    assert (rig.view["rows"], rig.view["kept_rows"]) == (2_000, None)
    note = rig.order("configure", settings={"max_cells": 357_000})["note"]
    assert ("latest 1,000 rows" in note, rig.view["rows"]) == (True, 1_000)


def test_algorithm_1_has_no_bound_and_moves_only_with_its_rows(monkeypatch):
    monkeypatch.setattr(limits, "DEFAULT_CELLS", LIMIT)
    rig = Rig(algorithm=1, max_cells=LIMIT)
    send(rig, 0, 2_000, 60, features={"levels": [f"l{i % 50}" for i in range(2_000)]})
    assert rig.propose(name="levels")[0]["status"] == "rejected"
    assert (rig.view["rows"], letters(rig)) == (2_000, [])
    assert "algorithm=2" in rig.order("configure", settings={"max_cells": 2 * LIMIT})["note"]
    assert "takes 130,617 cells" in rig.order("configure", settings={"algorithm": 2})["note"]
    rig.order("configure", settings={"algorithm": 2, "max_cells": 130_617})
    assert (rig.view["settings"]["algorithm"], rig.view["rows"]) == (2, 2_000)


@pytest.mark.parametrize("value", [99_999, limits.MOST_CELLS + 1])
def test_the_setting_has_limits(value):
    with pytest.raises(InputError, match="max_cells"):
        ModelSettings().updated({"max_cells": value})


def test_wide_candidates_are_skipped_at_no_cost_and_the_others_tested(data):
    rig = Rig(max_cells=LIMIT, holdout=0.1, min_rows=100)
    levels, vector = [f"l{i % 50}" for i in data.ids], numbers(0, 1_000, 40).tolist()
    features = {"a": data.a, "levels": levels, "vector": vector}
    rig.observe(ids=data.ids, y=data.y, features=features)
    answers = rig.propose(names=["levels", "a", "vector"])
    answers += rig.propose(names=["c", "b"], ids=data.ids, values=[levels, data.b])
    answers += rig.propose(name="v", ids=data.ids, values=vector, vector=True)
    skipped = [each for each in answers if each["status"] != "accepted"]
    assert [each["name"] for each in skipped] == ["levels", "vector", "c", "v"]
    assert {(each["code"], each["bid"]) for each in skipped} == {("too_large", 0)}
    assert all("max_cells=100,000" in each["reason"] for each in skipped)
    assert "max_cells=100,000" in rig.order("evaluate", features=["levels"])["note"]
    rig.order("configure", settings={"max_cells": 10 * LIMIT})
    assert rig.propose(name="levels")[0]["status"] == "rejected"


def test_acceptances_in_one_event_stop_where_the_fit_is_full():
    rig, X = Rig(max_cells=LIMIT), numbers(0, 15, 2_500)
    features = {f"x{j}": column.tolist() for j, column in enumerate(X[1:])}
    rig.observe(y=X.sum(axis=0).tolist(), features=features)
    answers = rig.propose(names=list(features))
    assert [each["code"] for each in answers] == ["significant"] * 10 + ["model_full"] * 4
    assert "max_cells=100,000" in answers[-1]["reason"]
    assert (rig.view["rows"], letters(rig)) == (2_500, [])


def test_a_backfill_whose_values_would_not_fit_is_skipped(data):
    rig = Rig(max_cells=LIMIT)
    send(rig, 0, 1_000, 70, ids=data.ids)
    notes = [f"{i}{'x' * 100}" for i in data.ids]
    wordy, plain = rig.propose(names=["note", "b"], ids=data.ids, values=[notes, data.b])
    assert (wordy["code"], plain["status"]) == ("too_large", "rejected")
    assert "Its values would take" in wordy["reason"]


def test_a_waiting_row_cannot_gather_fields_without_end(monkeypatch):
    monkeypatch.setattr(limits, "COLUMNS", 3)
    rig = Rig()
    rig.observe(id=1, features={"a": 1, "b": 1})
    rig.observe(id=1, features={"c": 1, "d": 1})
    assert [(reason, "'d'" in cause) for reason, cause in letters(rig)] == [
        ("too_many_fields", True)
    ]
    rig.observe(id=1, y=1)
    assert (loaded(rig).selector.window.names, len(letters(rig))) == (["a", "b", "c"], 1)


def test_declared_categories_that_no_row_has_are_forgotten_in_the_end(monkeypatch):
    monkeypatch.setattr(limits, "DECLARED_CATEGORIES", 3)
    rig = Rig(window=2)
    for index in range(5):
        rig.observe(y=1, features={f"c{index}": 1}, categorical=[f"c{index}"])
    assert loaded(rig).state.categorical == ["c2", "c3", "c4"]


def test_updates_are_swept_up_over_several_commits_and_restarts(monkeypatch):
    monkeypatch.setattr(row_chunks, "_SWEPT_BYTES", 0)
    monkeypatch.setattr(row_chunks, "_ENOUGH_ROWS", 5)
    rig, expected, sweeps = Rig(), [0] * 100, 0
    rig.observe(ids=[*range(100)], y=[1] * 100, features={"a": expected})
    for step in range(1, 60):
        ids = [(7 * step + i) % 100 for i in range(10)]
        rig.observe(ids=ids, features={"a": [step] * 10})
        expected = [step if i in ids else each for i, each in enumerate(expected)]
        rig.restart()
        model = loaded(rig)
        assert model.selector.window.column("a").tolist() == expected
        assert model._chunks._stored_rows <= 450
        sweeps += model.state.chunks.sweep is not None
    assert sweeps > 5


@pytest.fixture(scope="module", params=[1, 2])
def tall(request):
    """A full window of 200,000 rows. Each use adds to it."""
    rig = Rig(window=200_000, algorithm=request.param, min_rows=50)
    send(rig, 0, 200_000, 1)
    return rig


def test_one_row_with_a_thousand_new_fields(tall):
    with within(25):
        tall.observe(y=1, features={f"f{j}": 1 for j in range(1_000)})
    assert max(map(len, tall.store.tables[0, "rows:m"].values())) < 200_000
    with within(25):
        assert len(loaded(tall).selector.window.names) >= 1_001


def test_many_candidates_by_name_are_read_a_few_at_a_time(tall):
    fields = {f"g{j}": each.tolist() for j, each in enumerate(numbers(1, 150, 60))}
    tall.observe(y=numbers(2, 60).tolist(), features=fields)
    with within(30):
        answers = tall.propose(names=[*fields, *(f"h{j}" for j in range(9_850))])
    assert [each["status"] == "pending" for each in answers] == [False] * 150 + [True] * 9_850


def test_a_long_expression_is_computed_in_slices(tall):
    with within(60):
        (answer,) = tall.propose(name="e", expression=f"max({', '.join(['x0'] * 200)})")
    assert (answer["status"], answer["rows"] > 199_000) == ("accepted", True)


def test_labels_join_wide_waiting_rows_in_slices(monkeypatch):
    monkeypatch.setattr(late_labels, "_SLICE_BYTES", limits.MIB)
    rig = Rig(window=200)
    rig.observe(ids=[*range(2_000)], features={f"x{j}": [0.5] * 2_000 for j in range(100)})
    with within(6):
        rig.observe(ids=[*range(2_000)], y=[1] * 2_000)
    assert (rig.view["counts"]["joined"], rig.view["featureless"]) == (2_000, 0)
