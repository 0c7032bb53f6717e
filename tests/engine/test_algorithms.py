"""What algorithm 2 mends, beside what algorithm 1 must go on doing."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_app import InputError, Selector
from stream_app.engine.batch import select
from stream_app.engine.state import SelectorState

ROWS = 2_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def restored(selector):
    stored = msgspec.msgpack.encode(selector.snapshot())
    return Selector.restore(msgspec.msgpack.decode(stored, type=SelectorState), selector.window)


def tried(selector):
    return [each.name for _, verdicts in selector.review() for each in verdicts]


@pytest.mark.parametrize("algorithm", [0, 3, "2", True, 1.5])
def test_an_unknown_algorithm_is_refused(algorithm):
    with pytest.raises(InputError, match="algorithm must be"):
        Selector(algorithm=algorithm)


@pytest.mark.parametrize(("noise", "status"), [(0.001, "held"), (2, "accepted")])
@pytest.mark.parametrize("name", ["seen", None], ids=["named", "unnamed"])
def test_a_backfill_cannot_change_an_observed_field(rng, noise, status, name):
    y, seen, error = rng.normal(size=(3, ROWS))
    old, new, field = Selector(algorithm=1), Selector(), name or "x0"
    for selector in (old, new):
        selector.observe(y, {field: seen})
    values = (y + noise * error)[:, None]
    assert old.propose(values, name)[0].status == status
    assert not np.array_equal(old.values(field), seen)

    (verdict,) = new.propose(values, name)
    assert (verdict.status, verdict.code, verdict.wealth) == ("skipped", "name_in_use", 0.05)
    assert np.array_equal(new.values(field), seen)


def test_a_name_in_use_costs_nothing_and_the_rest_of_its_block_is_tested(rng):
    y, seen, other = rng.normal(size=(3, ROWS))
    selector = Selector()
    selector.observe(y + other, {"seen": seen, "kind": rng.choice(["p", "q"], ROWS)})
    verdicts = selector.propose({"seen": -seen, "kind": ["p"] * ROWS, "other": other})
    assert list(verdicts.code) == ["name_in_use", "name_in_use", "significant"]
    assert selector.tested == 1


def test_a_backfill_that_agrees_fills_the_gaps_and_the_observed_values_stand(rng):
    x, error = rng.normal(size=(2, ROWS))
    kind = rng.choice(["p", "q"], ROWS)
    selector = Selector()
    selector.observe((x + error + (kind == "p"))[:500])
    selector.observe((x + error + (kind == "p"))[500:], {"x": x[500:], "kind": kind[500:]})
    verdicts = selector.propose({"x": x.astype(np.float32), "kind": kind})
    assert list(verdicts.status) == ["accepted", "accepted"]
    assert selector.coverage == {"x": 1, "kind": 1}
    assert np.array_equal(selector.values("x")[500:], x[500:])
    again = restored(selector)
    assert selector.propose(error, "e")[0] == again.propose(error, "e")[0]


def test_values_that_differ_little_beside_their_size_still_differ(rng):
    seen, other = 1.7e9 + rng.integers(600, size=(2, ROWS))
    selector = Selector()
    selector.observe(other + 100 * rng.normal(size=ROWS), {"at": seen})
    assert selector.propose(other, "at")[0].code == "name_in_use"


def test_a_backfill_is_corrected_only_by_replacing_it(rng):
    y, error = rng.normal(size=(2, ROWS))
    selector = Selector()
    selector.observe(y)
    selector.propose(y, "leak")
    selector = restored(selector)
    assert selector.propose(2 * y, "leak")[0].code == "name_in_use"
    assert selector.propose(2 * y, "leak", replace=True)[0].status == "held"
    selector.observe([0], {"leak": [0]})
    assert selector.propose(y + error, "leak", positions=range(ROWS))[0].code == "name_in_use"
    assert selector.held == ["leak"]


@pytest.mark.parametrize(("expression", "products"), [("a + 1", 2), ("a * b", 0)])
def test_an_expressions_name_does_not_change_which_products_are_tried(rng, expression, products):
    a, b, c, error = rng.normal(size=(4, ROWS))

    def count(name, algorithm):
        selector = Selector(interactions=True, algorithm=algorithm)
        selector.observe(a + a * b + c + error, {"a": a, "b": b, "c": c})
        selector.propose_fields("c")
        assert tried(selector) == ["c * c"]
        assert selector.propose_expression(name, expression)[0].status == "accepted"
        return len(tried(selector))

    assert (count("plain", 1), count("one * two", 1)) == (2, 0)
    assert count("plain", 2) == count("one * two", 2) == products


def test_a_product_is_tried_whoever_has_its_name_and_costs_nothing_if_it_is_selected(rng):
    a, b, error = rng.normal(size=(3, ROWS))
    selector = Selector(interactions=True)
    selector.observe(a + b + a * a + a * b + error, {"a": a, "b": b, "a * b": error})
    selector.propose_fields(["a", "b"])
    selector.propose_expression("square", "a*a")
    ((_, verdicts),) = selector.review()
    assert list(verdicts.names) == ["a * a", "a * b (2)", "b * b"]
    assert list(verdicts.code) == ["redundant", "significant", "not_significant"]


@pytest.mark.parametrize(
    ("algorithm", "second"),
    [(1, ("a * b * c", "already_selected")), (2, ("a * b * c (2)", "significant"))],
)
def test_two_products_of_one_review_that_have_the_same_name(rng, algorithm, second):
    a, b, c, d, error = rng.normal(size=(5, ROWS))
    fields = {"a * b": a, "c": b, "a": c, "b * c": d}
    selector = Selector(interactions=True, algorithm=algorithm)
    selector.observe(a + b + c + d + a * b + c * d + error, fields)
    selector.propose_fields(list(fields))
    ((_, verdicts),) = selector.review()
    twins = [(each.name, each.code) for each in verdicts if each.name.startswith("a * b * c")]
    assert twins == [("a * b * c", "significant"), second]


@pytest.mark.parametrize("proposed", [False, True], ids=["the model's own", "proposed"])
def test_a_product_with_a_gappy_factor_has_the_coefficients_that_select_gives(rng, proposed):
    a, b, error = rng.normal(size=(3, 5_000)) + np.array([[3], [1.5], [0]])
    y = a + b + a * b + error
    a[rng.random(len(a)) < 0.2] = np.nan

    def live(algorithm):
        selector = Selector(interactions=not proposed, algorithm=algorithm)
        selector.observe(y, {"a": a, "b": b})
        selector.propose_fields(["a", "b"])
        selector.propose_expression("a * b", "a * b") if proposed else selector.review()
        return restored(selector)

    whole = select(y, {"a": a, "b": b}, interactions=True, method="stream").coefficients
    assert whole["a * b"] == pytest.approx(1, abs=0.1)
    assert live(1).coefficients["a * b"] < 0.5
    assert live(2).coefficients == pytest.approx(whole, rel=1e-9)
    assert live(2).coverage["a * b"] == np.mean(~np.isnan(a))


@pytest.mark.parametrize(("algorithm", "state"), [(1, None), (2, "uncarried")])
def test_text_in_a_number_is_no_coverage_and_no_evidence(rng, algorithm, state):
    x, error = rng.normal(size=(2, 4 * ROWS))
    selector = Selector(algorithm=algorithm)
    selector.observe((x + error)[:ROWS], {"x": x[:ROWS]})
    selector.propose_fields("x")
    selector.observe((x + error)[ROWS:][:200], {"x": ["1,5"] * 200})
    assert selector.coverage == {"x": ROWS / (ROWS + 200)}
    selector.observe((x + error)[ROWS:], {"x": ["1,5"] * 3 * ROWS})
    standing = selector.upkeep.standings.get("x")
    assert (standing and standing.state) == state


def test_text_that_spells_a_number_counts_as_that_number(rng):
    x, error = rng.normal(size=(2, ROWS)).round(2)
    selector = Selector()
    selector.observe(x + error, {"x": [f"{value:.3f}" for value in x]})
    selector.propose_fields("x")
    assert selector.coverage == {"x": 1}


def test_a_selector_moves_between_algorithms_with_its_wealth(rng):
    y, seen = rng.normal(size=(2, ROWS))
    selector = Selector(algorithm=1)
    selector.observe(y, {"seen": seen})
    spent = selector.propose_fields("seen")[0].wealth
    selector.reconfigure(replace(selector.settings, algorithm=2))
    assert (selector.wealth, selector.tested) == (spent, 1)
    assert selector.propose(y, "seen")[0].code == "name_in_use"
