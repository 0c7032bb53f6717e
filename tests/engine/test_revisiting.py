from dataclasses import replace

import msgspec
import numpy as np
import pytest

from benchmarks.revisiting import service_counts
from benchmarks.simulation import marginal_fdr
from stream_app import Selector
from stream_app.engine.investing.revisiting import MOST_NEAR_MISSES, MOST_RETESTS
from stream_app.engine.state import SelectorState

ROWS = 300


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def rows_with_t(rng, t, rows=ROWS):
    """Give a target and a column whose t statistic is very nearly `t`."""
    x, noise = rng.normal(size=(2, rows))
    x -= x.mean()
    noise -= (noise @ x) / (x @ x) * x
    return noise / noise.std() + t * x / np.linalg.norm(x), x


def with_near_miss(rng, **settings):
    selector = Selector(**{"revisit": True, **settings})
    y, x = rows_with_t(rng, 2.5)
    selector.observe(y, {"x": x})
    assert selector.propose_fields("x")[0].status == "rejected"
    return selector


def feed(selector, rng, t, rows=2 * ROWS):
    y, x = rows_with_t(rng, t, rows)
    selector.observe(y, {"x": x})
    return [verdict for _, verdicts in selector.review() for verdict in verdicts]


def test_a_near_miss_is_retested_when_due_and_the_model_pays(rng):
    selector = with_near_miss(rng)
    shared = selector.accounts["shared"]
    assert feed(selector, rng, 8, 2 * ROWS - 1) == []
    selector.observe([0.0], {"x": [0.0]})
    ((cause, (verdict,)),) = selector.review()
    assert (cause, verdict.name, verdict.status) == ("revisit", "x", "accepted")
    assert verdict.rows == 2 * ROWS
    assert "on fresh rows only" in verdict.reason
    assert selector.selected == ["x"]
    assert selector.accounts["shared"] == shared
    assert selector.accounts["revisit"].accepted == 1
    assert selector.review() == []


def test_the_rows_that_made_it_a_near_miss_count_for_nothing(rng):
    selector = with_near_miss(rng)
    (verdict,) = feed(selector, rng, 0)
    assert verdict.p_value == pytest.approx(1)
    assert selector.snapshot().revisiting.near_misses == ()


def test_a_later_test_makes_the_wait_begin_again(rng):
    selector = with_near_miss(rng)
    assert feed(selector, rng, 1, ROWS) == []
    assert selector.propose_fields("x")[0].status == "rejected"
    assert feed(selector, rng, 8) == []
    assert [verdict.rows for verdict in feed(selector, rng, 8)] == [4 * ROWS]


def test_retests_end_even_in_a_small_window(rng):
    selector = with_near_miss(rng, window=ROWS)
    counts = [len(feed(selector, rng, 2.5, ROWS)) for _ in range(MOST_RETESTS + 2)]
    assert counts == [1] * MOST_RETESTS + [0, 0]


def test_nothing_is_retested_without_opting_in_or_after_opting_out(rng):
    never, no_longer = with_near_miss(rng, revisit=False), with_near_miss(rng)
    no_longer.reconfigure(replace(no_longer.settings, revisit=False))
    for selector in (never, no_longer):
        assert feed(selector, rng, 8) == []
        assert selector.snapshot().revisiting.near_misses == ()


def test_a_flood_of_backfills_takes_bounded_memory_and_displaces_no_carried_field(rng):
    selector = with_near_miss(rng)
    selector.propose(rng.normal(size=(ROWS, 5_000)))
    assert len(selector.snapshot().revisiting.near_misses) == MOST_NEAR_MISSES
    assert [verdict.name for verdict in feed(selector, rng, 8)] == ["x"]
    assert selector.accounts["revisit"].tested == 1
    assert selector.snapshot().revisiting.near_misses == ()


def test_an_expression_is_retested_as_an_expression(rng):
    selector = Selector(revisit=True)
    y, x = rows_with_t(rng, 2.5)
    selector.observe(y, {"x": x})
    selector.propose_expression("double", "2 * x")
    assert [(v.name, v.status) for v in feed(selector, rng, 8)] == [("double", "accepted")]
    feed(selector, rng, 8)
    assert selector.coverage == {"double": 1.0}


def test_products_of_accepted_numbers_are_tried_once_and_computed_for_new_rows(rng):
    a, flag, kind = rng.normal(size=900), rng.integers(2, size=900), rng.choice(["p", "q"], 900)
    y = a + 2 * flag + 2 * a * flag + 2 * (kind == "p") + rng.normal(size=900)
    columns = {"a `b": a, "flag": flag, "kind": kind}
    selector = Selector(interactions=True)
    selector.observe(y[:600], {name: column[:600] for name, column in columns.items()})
    selector.propose_fields(list(columns))
    ((_, verdicts),) = selector.review()
    assert [(v.name, v.status) for v in verdicts] == [
        ("a `b * a `b", "rejected"),
        ("a `b * flag", "accepted"),
    ]
    selector.observe(y[600:], {name: column[600:] for name, column in columns.items()})
    assert selector.review() == []
    assert selector.coverage["a `b * flag"] == 1
    assert selector.coefficients["a `b * flag"] == pytest.approx(2, abs=0.25)


def test_restoring_after_every_event_equals_never_stopping(rng):
    X = rng.normal(size=(3_000, 30))
    y = X[:, 0] + X[:, 1:16].sum(axis=1) / 4 + X[:, 0] * X[:, 1] / 3 + rng.normal(size=3_000)

    def run(restoring):
        selector, told = Selector(window=1_000, revisit=True, interactions=True), []
        for start in range(0, len(y), ROWS):
            selector.observe(y[start : start + ROWS], X[start : start + ROWS])
            if not start:
                selector.propose_fields([f"x{j}" for j in range(30)])
            if restoring:
                stored = msgspec.msgpack.encode(selector.snapshot())
                state = msgspec.msgpack.decode(stored, type=SelectorState)
                selector = Selector.restore(state, selector.window)
            told += [verdict for _, verdicts in selector.review() for verdict in verdicts]
        return told, selector.snapshot()

    told, state = run(restoring=False)
    assert {" * " in v.name for v in told if v.status == "accepted"} == {True, False}
    assert run(restoring=True) == (told, state)


def test_revisiting_finds_more_and_keeps_mfdr():
    plain, (false, total) = service_counts(8, 0), service_counts(8, 0, revisit=True)
    assert sum(total) - sum(false) > 1.5 * sum(plain[1])
    assert marginal_fdr(false, total)[0] <= 0.05
