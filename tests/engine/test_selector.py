"""The selector's interface: forms of input, skips, sources, leaks, settings and restoring."""

import doctest
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stream_app import InputError, Selector
from stream_app.engine import selector as selector_module
from stream_app.engine.data.window import Window
from stream_app.engine.state import SelectorState

ROWS = 400
NAMES = list("abcdef")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def X(rng):
    return rng.normal(size=(ROWS, len(NAMES)))


@pytest.fixture
def y(rng, X):
    return X[:, 1] - X[:, 4] + rng.normal(size=ROWS)


def observed(y, features=None, **settings):
    selector = Selector(**settings)
    selector.observe(y, features)
    return selector


def restored(selector):
    state = msgspec.json.decode(msgspec.json.encode(selector.snapshot()), type=SelectorState)
    window = selector.window
    numbers = np.arange(window.first, window.end)
    chunks = [(numbers, window.export(numbers))]
    return Selector.restore(
        state, Window.restore(window.capacity, window.end, window.categorical, chunks)
    )


def test_the_docstring_example_runs():
    result = doctest.testmod(selector_module)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize(
    "form",
    [
        lambda X: (X, NAMES),
        lambda X: (np.asfortranarray(X), np.array(NAMES)),
        lambda X: (X.astype(np.float32), NAMES),
        lambda X: (np.repeat(X, 2, axis=1)[:, ::2], NAMES),
        lambda X: ((1000 * X).astype(np.int32), NAMES),
        lambda X: (X.astype(object), NAMES),
        lambda X: (X.tolist(), NAMES),
        lambda X: (dict(zip(NAMES, X.T.tolist(), strict=True)),),
        lambda X: (pd.DataFrame(X, columns=NAMES),),
        lambda X: (pd.DataFrame(X, columns=NAMES).astype("Float64"),),
        lambda X: (pl.DataFrame(X, schema=NAMES),),
        lambda X: (pa.table(dict(zip(NAMES, X.T, strict=True))),),
    ],
)
def test_every_form_of_table_gives_the_same_selection(X, y, form):
    before = X.copy()
    selector = observed(y)
    verdicts = selector.propose(*form(X))
    assert selector.selected == ["b", "e"]
    assert list(verdicts.status == "accepted") == [name in "be" for name in NAMES]
    assert [verdict.name for verdict in verdicts] == NAMES
    assert verdicts[-1].wealth == selector.wealth
    np.testing.assert_array_equal(X, before)


def test_single_columns_and_generated_names(X, y):
    selector = observed(y)
    assert selector.propose(X[:, 0]).names == ["x0"]
    selector.propose(X[:, 1:3])
    selector.propose(pd.Series(X[:, 4], name="e"))
    assert selector.selected == ["x1", "e"]
    assert len(selector.propose({})) == 0


@pytest.mark.parametrize("bad", [np.inf, -np.inf, 1e200])
def test_an_infinite_value_late_in_a_block_changes_nothing(rng, X, y, bad):
    block = np.hstack([X, rng.normal(size=(ROWS, 900))])
    block[7, 800] = bad
    selector = observed(y)
    before = selector.snapshot()
    with pytest.raises(InputError, match="'x800' at index 7"):
        selector.propose(block)
    assert selector.snapshot() == before
    assert selector.window.names == []
    with pytest.raises(InputError, match="'x800' at index 7"):
        observed(np.zeros(ROWS)).propose(block)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, X: s.propose(X[1:]), "the window has 400 values, but each candidate has 399"),
        (lambda s, X: s.propose(X, ["a"]), "1 names for 6 columns"),
        (lambda s, X: s.propose(X[:, 0], ""), "is empty"),
        (lambda s, X: s.propose(X[None]), "2-D array"),
        (lambda s, X: s.propose(X[:2], positions=[0, 400]), "position 400 is outside"),
        (lambda s, X: s.propose(X[:2], positions=[3, 3]), "more than once"),
        (lambda s, X: s.propose(X[:2], positions=[0.5, 1]), "whole numbers"),
        (lambda s, X: s.release("a"), "not held"),
        (lambda s, X: s.top_up("a", [0], [1]), "neither selected nor held"),
    ],
)
def test_bad_calls_name_their_cause(X, y, call, message):
    with pytest.raises(InputError, match=message):
        call(observed(y), X)


@pytest.mark.parametrize(
    "settings",
    [
        {"window": 0},
        {"window": 1.5},
        {"rule": "bold"},
        {"test": None},
        {"payout": float("nan")},
        {"initial_wealth": -1},
        {"max_bid": "0.1"},
        {"revisit": "yes"},
        {"sources": {"a": 0.7, "b": 0.7}},
        {"sources": {"revisit": 0.5}},
        {"sources": ["a"]},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Selector(**settings)


def test_a_name_enters_once(X, y):
    selector = observed(y)
    verdicts = selector.propose(X[:, [1, 4, 0]], ["b", "b", "b"])
    assert list(verdicts.code) == ["significant", "already_selected", "already_selected"]
    assert selector.tested == 1


def test_a_full_model_skips_for_free(X, y):
    selector = observed(y, max_features=1)
    verdicts = selector.propose(X, NAMES)
    assert set(verdicts.code[2:]) == {"model_full"}
    assert "max_features" in verdicts.reason[4]
    assert selector.tested == 2


def test_a_rejection_gives_its_reach_and_nothing_of_the_data(X, y):
    first, second = (observed(y).propose(X[:, j], "a")[0] for j in (0, 2))
    assert first.p_value != second.p_value
    assert first.reason == second.reason
    # The first bid, 0.0016, takes 3.16 standard errors, and 3.16² / 399 is 2.5%.
    assert "under 2.5% of the remaining variance" in first.reason


def test_a_flood_starves_only_its_own_account(rng):
    x, *noise = rng.normal(size=(3, 100))
    selector = observed(x + noise[0], rule="vif", sources={"flood": 0.3, "ops": 0.5})
    before = selector.accounts
    assert not selector.starved
    selector.propose(rng.normal(size=(100, 20_000)), source="flood")
    after = selector.accounts
    assert selector.starved
    assert [name for name in after if after[name].starved] == ["flood"]
    assert (after["ops"], after["shared"]) == (before["ops"], before["shared"])
    assert selector.propose(x, "x", source="ops").status[0] == "accepted"
    assert selector.accounts["ops"].wealth == 0.025 + 0.05


def test_a_new_source_name_buys_nothing(X, y):
    selector = observed(y, sources={"ops": 0.5}, revisit=True)
    for source in (None, "new", "revisit"):
        selector.propose(X[:, 0], source=source)
    assert selector.accounts["shared"].tested == 3
    verdict = observed(y, sources={"ops": 1}).propose(X[:, 1], source="new")[0]
    assert (verdict.status, verdict.code) == ("skipped", "no_budget")


def test_reconfiguring_never_makes_wealth(X, y):
    selector = observed(y)
    selector.reconfigure(replace(selector.settings, sources={"ops": 0.5}))
    selector.propose(X)
    wealth = selector.wealth
    for change in ({"initial_wealth": 0.1}, {"payout": 0.1}, {"sources": {}}, {"window": 9}):
        with pytest.raises(InputError, match=next(iter(change))):
            selector.reconfigure(replace(selector.settings, **change))
    for revisit in (True, False, True):
        selector.reconfigure(replace(selector.settings, revisit=revisit, rule="vif"))
        assert ("revisit" in selector.accounts) == revisit
        assert selector.wealth == pytest.approx(wealth, rel=1e-15)


def test_a_leak_is_held_for_free_until_released(rng, X, y):
    selector = observed(y)
    selector.propose(X[:, 1], "b")
    wealth = selector.wealth
    leak = y - X[:, 1] + 0.01 * rng.normal(size=ROWS)
    verdict = selector.propose(leak[100:], "leak", positions=np.arange(100, ROWS))[0]
    assert (verdict.status, verdict.code) == ("held", "suspected_leak")
    assert (selector.wealth, selector.held, selector.selected) == (wealth, ["leak"], ["b"])

    selector.observe(rng.normal(size=50))
    selector.top_up("leak", np.arange(80, 100), leak[80:100])
    selector = restored(selector)
    verdict = selector.release("leak")[0]
    assert (verdict.status, verdict.rows) == ("accepted", 320)
    assert (selector.held, selector.selected) == ([], ["b", "leak"])


def test_leaks_can_be_allowed(rng, X):
    y = X[:, 0] + 0.01 * (X[:, 1] + rng.normal(size=ROWS))
    assert observed(y, leak_r2=None).propose(X[:, 0]).status[0] == "accepted"
    selector = observed(y)
    assert selector.propose(X[:, 0], "a").status[0] == "held"
    assert selector.propose(X[:, 0], "a", allow_leak=True).status[0] == "accepted"
    assert selector.held == []
    # Once a near-perfect fit is allowed, an ordinary feature is no suspect.
    assert selector.propose(X[:, 1], "b").status[0] == "accepted"


def test_an_expression_is_computed_for_new_rows(rng):
    a, b, c, noise = rng.normal(size=(4, 1000))
    y = 3 * a * b + 2 * a * b * c + noise
    selector = observed(y[:500], {"a": a[:500], "b": b[:500], "c": c[:500]}, window=500)
    selector.propose_expression("ab", "a * b")
    selector.propose_expression("c", "ab * c")
    selector.observe(y[500:], {"a": a[500:], "b": b[500:], "c": c[500:]})
    assert selector.coefficients == pytest.approx({"ab": 3, "c": 2}, abs=0.2)
    assert selector.coverage == {"ab": 1, "c": 1}


def test_restoring_and_continuing_equals_never_stopping(rng):
    steady, stopped = Selector(window=1500), Selector(window=1500)
    for step in range(8):
        fields = {f"f{j}": rng.normal(size=700) for j in range(8)}
        fields["kind"] = rng.choice(["p", "q", "r"], 700)
        y = sum(fields[f"f{j}"] for j in range(8)) + 2 * (fields["kind"] == "q")
        y += fields["f0"] * fields["f1"] + rng.normal(size=700)
        fields["f2"][rng.random(700) < 0.1] = np.nan
        ids = np.arange(700) + 650 * step
        times = ids + 30 * rng.random(700)
        noise = rng.normal(size=(600, 20))
        answers = []
        for selector in (steady, stopped):
            selector.observe(y, fields, ids=ids, times=times)
            answers.append(
                [
                    *selector.propose_fields([f"f{step}", "kind"]),
                    *selector.propose(noise, positions=np.arange(600)[::-1]),
                    *selector.propose_expression("product", "f0 * f1"),
                ]
            )
        stopped = restored(stopped)
        assert answers[0] == answers[1]
        assert stopped.snapshot() == steady.snapshot()
        assert (stopped.coefficients, stopped.intercept) == (steady.coefficients, steady.intercept)
    assert len(steady.selected) >= 10


def test_names_pick_a_tables_columns_and_a_misspelt_category_is_refused():
    signal, noise, error = np.random.default_rng(0).normal(size=(3, 200))
    selector, table = Selector(), {"noise": noise, "signal": signal}
    selector.observe(signal + error)
    with pytest.raises(InputError, match="'nosie', which is not a candidate"):
        selector.propose(table, categorical=["nosie"])
    with pytest.raises(InputError, match="'other', which is not a column"):
        selector.propose(table, ["signal", "other"])
    assert selector.propose(table, ["signal", "noise"]).status.tolist() == ["accepted", "rejected"]


def test_coverage_follows_new_updated_and_departed_rows():
    rng, selector = np.random.default_rng(0), Selector(window=200, leak_r2=None)
    a, b, c = rng.normal(size=(3, 200))
    selector.observe(a + b + np.log(c**2), {"a": a, "b": b, "c": c**2}, ids=range(200))
    selector.propose_fields(["a", "b"])
    selector.propose_expression("log_c", "log(c)")
    assert len(selector.selected) == 3
    end, seen = 200, set()
    for step in range(150):
        a, b, c = rng.normal(size=(3, count := rng.integers(1, 9)))
        fields = {"a": a, "b": b, "c": c**2}
        if step % 75 < 10:
            fields |= {"a": np.where(a > 0, a, np.nan), "c": c}
        start = end - rng.integers(count, 150) if step % 7 == 0 else end
        selector.observe(a + b + np.log(c**2), fields, ids=range(start, start + count))
        end = max(end, start + count)
        if step % 3:
            counted = {n: np.isfinite(selector.values(n)).sum() / 200 for n in selector.selected}
            assert selector.coverage == counted
            seen.add(counted["log_c"])
    assert 1 in seen
    assert len(seen) > 10
