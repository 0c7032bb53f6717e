"""Nothing depends on how intake cut single rows into runs, and that takes few steps."""

from functools import cache
from itertools import repeat

import numpy as np
import pytest

from stream_app.runtime.model import arrival
from stream_app.runtime.model.backfill import BackfillProposal
from stream_app.runtime.model.budget import CellBudget
from stream_app.runtime.model.late_labels import LateLabels
from stream_app.runtime.model.proposal import CarriedProposal
from stream_app.runtime.model.watchlist import ScarceFields
from tests.runtime.rig import Rig
from tests.runtime.run_story import Story, outcome, tell

WHOLE, BACKLOG = repeat(1_000_000), range(500, 2_500)
A, B, C, NOISE = np.random.default_rng(0).normal(size=(4, 6_000)).round(3).tolist()


def row(at, *, labelled=True, **more):
    label = {"y": A[at] + B[at] + C[at] + NOISE[at]} if labelled else {}
    return {"id": at, "features": {"a": A[at], "b": B[at], **more}, **label}


def label(at):
    return {"id": at, "y": row(at)["y"]}


def block(count, **more):
    ids, features = list(range(count)), {"a": A[:count], "b": B[:count], **more}
    return rows({"ids": ids, "y": [label(at)["y"] for at in ids], "features": features})


def rows(*events):
    return "observations", events, 0


def candidate(**fields):
    return "candidates", [fields], 0


def either_way(*scenes, **settings):
    """Give the outcome, which must be the same for whole runs as for one message at a time."""
    alone = outcome(tell(settings, scenes, repeat(1)))
    assert outcome(tell(settings, scenes, WHOLE)) == alone
    return alone


def answers(found):
    return [each for event in found["decisions"] for each in event["data"]["candidates"]]


@cache
def told_alone(seed):
    story = Story(seed, scenes=12)
    return story, outcome(tell(story.settings, story.scenes, repeat(1)))


@pytest.mark.parametrize("seed", [3, 4])
def test_a_story_in_any_runs_ends_as_it_does_one_message_at_a_time(seed):
    story, alone = told_alone(seed)
    sizes = np.random.default_rng(seed).choice([1, 2, 8, 30], 1_000).tolist()
    assert outcome(tell(story.settings, story.scenes, WHOLE)) == alone
    assert outcome(tell(story.settings, story.scenes, sizes, restarts=True)) == alone
    assert len(alone["decisions"]) > 10


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100))
def test_many_longer_stories_do_too(seed):
    story = Story(seed, scenes=24, family="gaussian" if seed % 4 else "binomial")
    either_way(*story.scenes, **story.settings)


@pytest.mark.parametrize(
    ("seed", "owner", "name"),
    [
        (4, CellBudget, "look_ahead"),
        (3, CarriedProposal, "look_ahead"),
        (3, BackfillProposal, "look_ahead"),
        (4, ScarceFields, "look_ahead"),
        (4, LateLabels, "look_ahead"),
        (4, arrival, "_keep_named_rows"),
    ],
)
def test_the_stories_show_a_part_that_lets_all_rows_pass(seed, owner, name, monkeypatch):
    story, alone = told_alone(seed)
    monkeypatch.setattr(owner, name, lambda *_: None)
    assert outcome(tell(story.settings, story.scenes, WHOLE)) != alone


@pytest.mark.parametrize(("algorithm", "tested_on"), [(1, 107), (2, 100)])
def test_a_candidate_is_tested_at_the_row_that_gives_it_enough(algorithm, tested_on):
    scenes = candidate(name="a"), rows(*map(row, range(107)))
    found = outcome(tell({"min_rows": 100, "algorithm": algorithm}, scenes, WHOLE))
    assert answers(found)[-1]["rows"] == tested_on


def test_a_block_is_one_step():
    found = either_way(candidate(name="a"), block(107), min_rows=100)
    assert answers(found)[-1]["rows"] == 107


def test_each_confirmation_is_told_at_its_own_row():
    first, second = (rows(*map(row, range(*ends))) for ends in ((200, 220), (220, 480)))
    scenes = block(200), candidate(name="a"), first, candidate(name="b"), second
    found = either_way(*scenes, min_rows=200, retrain_seconds=0)
    assert [each["data"]["features"] for each in found["retrains"]] == [["a"], ["a", "b"]]


def test_a_category_is_one_from_the_row_that_declares_it():
    events = [row(at, c=round(C[at]) % 3) for at in range(70)]
    events[-1]["categorical"] = ["c"]
    found = either_way(candidate(name="c"), rows(*events), min_rows=60, disclosure="full")
    assert answers(found)[-1]["rows"] == 60


def test_a_vector_is_tested_when_its_last_column_has_enough():
    events = (row(at, v=[C[at], None if 0 < at <= 40 else -at]) for at in range(99))
    found = either_way(candidate(name="v", vector=True), rows(*events), min_rows=40)
    assert answers(found)[-1]["rows"] == 80


def test_a_first_text_among_many_numbers_cuts_the_window_at_its_own_row():
    wide = block(2_900, **dict.fromkeys("cdefghij", C[:2_900]))
    events = [row(at, a="text" if at == 2_910 else 1) for at in range(2_900, 2_920)]
    found = either_way(wide, rows(*events), max_cells=100_000)
    assert [each["data"]["offset"] for each in found["dead letters"]] == [11]


def test_a_backfill_stays_one_while_only_waiting_rows_carry_its_field():
    waiting = rows(*(row(at, labelled=False) for at in range(100, 110)))
    backfill = candidate(name="c", ids=list(range(110)), values=C[:110])
    last = rows(label(100), row(200, labelled=False, c=1), label(101))
    found = either_way(block(100), waiting, backfill, last, min_rows=50, backfill_seconds=0)
    assert found["state"]["selector"]["backfilled"] == ["c"]


def test_a_label_after_its_time_is_late_before_a_tick_says_so():
    waiting = "observations", [row(0, labelled=False)], 1_001
    found = either_way(waiting, rows(label(0), label(1)), label_seconds=1_000)
    assert (found["state"]["counts"]["unmatched"], found["state"]["counts"]["joined"]) == (1, 0)


def _late(count):
    return [
        each for at in range(count) for each in (row(at + 600, labelled=False), label(at + 500))
    ]


@pytest.mark.parametrize(
    ("settings", "events"),
    [
        ({}, [row(at) for at in BACKLOG]),
        ({}, _late(1_000)),
        (
            {"min_rows": 30, "max_waiting": 100},
            [row(at, labelled=False) for at in BACKLOG],
        ),
        ({"window": 500}, [row(at, gappy=1 if at % 100 else None) for at in BACKLOG]),
    ],
    ids=["plain", "late labels", "no labels", "gaps"],
)
def test_a_backlog_takes_few_steps_whatever_waits(settings, events, monkeypatch):
    rig, sizes, take = Rig(**settings), [], arrival.Arrivals.take
    rig.observe(**block(500)[1][0])
    rig.observe(y=[0] * 499, features={"almost": [1] * 499})
    rig.propose(names=["a", "never", "gappy"] + ["almost"] * ("min_rows" not in settings))
    rig.propose(name="e", expression="a * never")
    rig.propose(name="far", ids=list(range(9_000, 9_600)), values=[1] * 600)

    def counted(self, step, *more):
        sizes.append(len(step.rows))
        return take(self, step, *more)

    monkeypatch.setattr(arrival.Arrivals, "take", counted)
    rig.send(rig.topics.observations, *({"model": "m", **each} for each in events))
    assert (sum(sizes), rig.view["pending_candidates"] >= 4) == (2_000, True)
    assert len(sizes) < 50
