"""Checks, adoptions, retirements, replacements and transfers, and what they may not earn."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from stream_app import InputError, Selector
from stream_app.engine import record

ROWS = 400


def draw(rng, rows=ROWS, faded=False):
    fields = dict(zip("abcn", rng.normal(size=(4, rows)), strict=True))
    return fields["a"] + fields["b"] + fields["c"] * (not faded) + rng.normal(size=rows), fields


def restored(selector):
    return Selector.restore(*pickle.loads(pickle.dumps((selector.snapshot(), selector.window))))


@pytest.fixture
def fields():
    return draw(np.random.default_rng(0))[1]


@pytest.fixture
def selector(fields):
    """Its rows carry `a`, `c` and `n`. `b` matters too, and is for backfills."""
    selector = Selector()
    selector.observe(draw(np.random.default_rng(0))[0], {name: fields[name] for name in "acn"})
    return selector


@pytest.mark.parametrize("rule", ["steady", "vif", "streamwise"])
def test_a_check_costs_what_a_rejection_does_and_pays_out_at_adoption(selector, rule):
    selector.reconfigure(replace(selector.settings, rule=rule))
    twin, proposer = restored(selector), restored(selector)
    passed, failed, accepted = (
        selector.check("a")[0],
        twin.check("n")[0],
        proposer.propose_fields("a")[0],
    )
    assert (passed.status, failed.status, selector.selected) == ("passed", "rejected", [])
    assert passed.wealth == failed.wealth < 0.05
    assert (passed.bid, passed.p_value, passed.gain) == (
        accepted.bid,
        accepted.p_value,
        accepted.gain,
    )

    selector = restored(selector)
    adopted = selector.adopt("a")[0]
    assert (adopted.status, adopted.code, adopted.bid) == ("accepted", "adopted", 0)
    assert (adopted.gain, selector.wealth) == (passed.gain, passed.wealth + 0.05)
    assert (selector.tested, selector.accepted, selector.passed) == (1, 1, [])
    assert selector.coefficients == proposer.coefficients
    with pytest.raises(InputError, match=r"no passed check .*; it is accepted"):
        selector.adopt("a")


def test_each_of_a_block_is_checked_alone_and_tested_again_once_the_features_change(
    selector, fields
):
    twins = {"one": fields["b"], "two": 3 * fields["b"], "noise": fields["n"]}
    assert list(selector.check(twins).status) == ["passed", "passed", "rejected"]
    assert selector.check(["a"])[0].status == "passed"
    assert selector.adopt("one")[0].code == "adopted"
    assert selector.adopt("two")[0].code == "redundant"
    again = selector.adopt("a")[0]
    assert (again.code, again.bid > 0, selector.tested) == ("significant", True, 5)
    assert (selector.selected, selector.passed) == (["one", "a"], [])


@pytest.mark.parametrize("change", ["retire", "configure", "reset"])
def test_other_changes_void_a_check_too(selector, change):
    selector.propose_fields("c")
    selector.check("a")
    {
        "retire": lambda: selector.retire("c"),
        "configure": lambda: selector.reconfigure(replace(selector.settings, min_gain=0.01)),
        "reset": selector.reset,
    }[change]()
    assert selector.adopt("a")[0].code == "significant"


def test_the_latest_check_of_a_name_is_the_one_that_counts(selector, fields):
    selector.check(fields["b"], "x", source="ann")
    assert selector.check("x", expression="a", source="bob")[0].code == "name_in_use"
    assert (
        selector.check(fields["a"][100:], "x", positions=range(100, ROWS), source="ann")[0].status
        == "passed"
    )
    np.testing.assert_array_equal(selector.values("x"), [np.nan] * 100 + [*fields["a"][100:]])
    assert selector.check("x", expression="n", source="ann")[0].status == "rejected"
    with pytest.raises(InputError, match="no passed check"):
        selector.adopt("x")


def test_a_check_whose_values_have_left_the_window_is_not_adopted():
    y, fields = draw(np.random.default_rng(0))
    selector = Selector(window=ROWS)
    selector.observe(y)
    selector.check(fields["a"], "a")
    selector.observe(y)
    assert (selector.adopt("a")[0].status, selector.selected) == ("skipped", [])


def test_a_check_leads_to_no_selection_by_release_or_by_revisiting(selector):
    assert selector.check(selector.window.y, "leak")[0].status == "held"
    assert (selector.release("leak")[0].status, selector.selected) == ("passed", [])
    assert [each.code for each in selector.retire("leak")] == ["dismissed"]
    assert (selector.passed, selector.withheld) == ([], 0)

    def near_misses(ask):
        y, _ = draw(np.random.default_rng(0))
        selector = Selector(revisit=True)
        selector.observe(y)
        ask(selector, np.random.default_rng(1).normal(size=(ROWS, 200)))
        return selector.snapshot().revisiting.near_misses

    assert near_misses(Selector.propose)
    assert not near_misses(Selector.check)


def test_only_the_latest_passed_checks_wait(fields, selector):
    selector.reconfigure(replace(selector.settings, max_features=2))
    selector.check(dict.fromkeys("xyz", fields["b"]))
    assert selector.passed == ["y", "z"]


def test_retiring_and_proposing_again_under_another_name_earns_nothing(selector):
    selector.propose_fields("a", source="ann")
    wealth = selector.wealth
    for turn in range(3):
        selector.retire(selector.selected[0])
        selector = restored(selector)
        verdict = selector.propose_expression(f"a{turn}", f"{turn + 2} * a", source="bob")[0]
        assert (verdict.status, verdict.wealth) == ("accepted", wealth)
        assert "no payout" in verdict.reason
    assert selector.propose_fields("c")[0].wealth == wealth + 0.05


def test_a_name_belongs_to_its_source_and_its_definition(selector, fields):
    half, b = np.arange(ROWS // 2), fields["b"]
    selector.propose(b[half], "b", positions=half, source="ann")
    selector.propose_expression("twice", "2 * a", source="ann")
    before = selector.coefficients
    assert selector.propose_expression("twice", "(2*a)", source="ann")[0].code == "already_selected"
    for verdicts, said in [
        (selector.propose_expression("twice", "3 * a", source="ann"), "another expression"),
        (selector.propose_expression("twice", "2 * a", source="bob"), "source 'ann'"),
        (selector.propose(fields["n"], "b", source="ann"), "other values"),
    ]:
        assert (verdicts[0].code, said in verdicts[0].reason) == ("name_in_use", True)
    for source, values in [("bob", b), (None, b), ("ann", b + 1)]:
        with pytest.raises(InputError, match="is in use"):
            selector.top_up("b", range(ROWS), values, source=source)
    assert selector.coefficients == before
    selector.top_up("b", range(ROWS), b, source="ann")
    np.testing.assert_array_equal(selector.values("b"), b)


def test_a_replacement_is_tested_without_the_old_definition_which_stays_if_it_fails(selector):
    selector.propose_expression("x", "a + n")
    selector.propose_expression("later", "c + x * 0.01")
    wealth, later = selector.wealth, selector.values("later")
    assert selector.propose_expression("x", "n * n", replace=True)[0].status == "rejected"
    assert selector.features[0].expression == "a + n"
    assert (paid := selector.wealth) < wealth
    assert selector.propose_expression("x", "a", replace=True, source="bob")[0].status == "accepted"
    assert (selector.selected, selector.wealth, selector.withheld) == (["later", "x"], paid, 0)
    np.testing.assert_array_equal(selector.values("later"), later)
    assert selector.propose_expression("x", "a", source="bob")[0].code == "already_selected"
    assert [each.code for each in selector.why("x")][-3:] == [
        "replaced",
        "significant",
        "already_selected",
    ]


def test_checked_values_wait_beside_those_that_they_would_replace(selector, fields):
    rough, late = fields["b"] + fields["n"], np.arange(100, ROWS)
    selector.propose(rough, "b")
    assert (
        selector.check(fields["b"][late], "b", positions=late, replace=True)[0].status == "passed"
    )
    np.testing.assert_array_equal(selector.values("b"), rough)
    selector = restored(selector)
    assert selector.adopt("b")[0].code == "adopted"
    np.testing.assert_array_equal(selector.values("b"), [np.nan] * 100 + [*fields["b"][late]])
    assert (selector.selected, selector.window.names) == (["b"], ["a", "b", "c", "n"])


def test_algorithm_1_has_the_life_cycle_but_no_owned_names(fields):
    selector = Selector(algorithm=1)
    selector.observe(draw(np.random.default_rng(0))[0])
    selector.check(fields["a"], "a")
    assert selector.adopt("a")[0].status == "accepted"
    selector.top_up("a", [0], [7], source="anyone")
    assert selector.values("a")[0] == 7
    with pytest.raises(InputError, match="algorithm=2"):
        selector.propose(fields["b"], "a", replace=True)
    assert (selector.retire("a")[0].status, selector.withheld) == ("retired", 1)


def test_a_starved_person_gets_an_account_and_the_total_stays(selector):
    selector.propose(np.random.default_rng(1).normal(size=(ROWS, 2000)), source="generator")
    wealth, starved = selector.wealth, selector.next_bid
    selector.reconfigure(replace(selector.settings, sources={"ann": 0.5}))
    selector.reconfigure(replace(selector.settings, sources={"bob": 0.25}))
    selector.transfer("ann", "cat", share=1)
    assert selector.settings.sources == {"ann": 0.5, "bob": 0.25}
    shares = {name: each.wealth / wealth for name, each in selector.accounts.items()}
    assert shares == pytest.approx({"shared": 0.25, "ann": 0, "bob": 0.25, "cat": 0.5})
    assert selector.propose_fields("a", source="ann")[0].code == "no_budget"
    assert selector.propose_fields("a", source="cat")[0].bid > 100 * starved
    for arguments, message in [
        (("dan", "ann", 0.001), "no account 'dan'"),
        (("bob", "ann", 1.0), "has only"),
        (("bob", "ann", -1.0), "above 0"),
        (("bob", "ann", math.nan), "above 0"),
        (("bob", "ann"), "either"),
        (("bob", "bob", 0.001), "name two"),
        (("bob", "revisit", 0.001), "open only"),
    ]:
        with pytest.raises(InputError, match=message):
            selector.transfer(*arguments)
    with pytest.raises(InputError, match="transfer"):
        selector.reconfigure(replace(selector.settings, sources={"ann": 0.6}))


def test_why_keeps_what_passed_when_old_rejections_go(selector, monkeypatch):
    monkeypatch.setattr(record, "RECENT_CANDIDATES", 500)
    selector.check("x", expression="2 * a", by="ann", ref="PR 7")
    selector.adopt("x", by="bob")
    selector.propose_fields("n")
    selector.retire("x", by="cat")
    assert [each.status for each in selector.why("n")] == ["rejected"]
    for seed in range(4):
        selector.propose(np.random.default_rng(seed + 1).normal(size=(ROWS, 200)))
    assert [(e.action, e.status, e.by, e.ref, e.expression) for e in selector.why("x")] == [
        ("check", "passed", "ann", "PR 7", "2 * a"),
        ("adopt", "accepted", "bob", None, "2 * a"),
        ("retire", "retired", "cat", None, None),
    ]
    assert (selector.why("n"), len(selector.why("x700"))) == ([], 1)
    assert pickle.loads(pickle.dumps(selector)).why("x") == selector.why("x")


NAMES = st.sampled_from(["a", "x", "y", "y.0"])
SOURCES = st.sampled_from([None, None, "ann", "bob"])
FORMULAS = st.sampled_from(["a", "2 * a", "b", "b - 1", "c", "n", "x + c", "y * 2"])


def test_a_product_outlives_its_retired_factor():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 1_500))
    selector = Selector()
    selector.observe(a + b + a * b + noise, {"a": a, "b": b})
    selector.propose_fields(["a", "b"])
    selector.propose_expression("ab", "a * b")
    selector.retire("a")
    assert selector.coefficients == pytest.approx({"b": 1, "ab": 1}, abs=0.15)


class Team(RuleBasedStateMachine):
    """People do anything in any order. Payouts are counted from the rises of wealth alone."""

    @initialize(rule=st.sampled_from(["steady", "vif"]), interactions=st.booleans())
    def start(self, rule, interactions):
        self.rng, self.payouts, self.by_data = np.random.default_rng(0), 0, 0
        self.selector = Selector(ROWS, rule, max_bid=0.005, interactions=interactions)
        y, self.fields = draw(self.rng)
        self.selector.observe(y, self.fields)

    def do(self, act, replaces=None):
        selector = self.selector
        wealth, tested = selector.wealth, selector.tested
        before = {name: selector.values(name).copy() for name in selector.selected}
        try:
            verdicts = act(selector)
        except InputError:
            verdicts = None
        self.count(wealth, selector.wealth)
        assert selector.wealth <= wealth or selector.wealth > wealth + 0.04
        for name in before.keys() & set(selector.selected):
            if name == replaces and verdicts and verdicts[0].status == "accepted":
                assert selector.tested > tested or verdicts[0].code == "adopted"
            else:
                known = ~np.isnan(before[name])
                np.testing.assert_array_equal(selector.values(name)[known], before[name][known])
        self.settle()

    def count(self, before, after):
        """A payout is 0.05, and no bid costs over a tenth of that."""
        self.payouts += after > before

    def settle(self):
        selector, wealth = self.selector, self.selector.wealth
        for verdict in (each for _, verdicts in selector.review() for each in verdicts):
            self.count(wealth * (1 + 1e-12), wealth := verdict.wealth)
        codes = [each.code for each in selector.upkeep.take_changes()]
        self.by_data += sum(
            code in ("not_confirmed", "not_carried", "contribution_gone") for code in codes
        )
        assert self.payouts <= len(selector.selected) + self.by_data + selector.withheld

    @rule(name=NAMES, formula=FORMULAS, source=SOURCES, check=st.booleans(), replace=st.booleans())
    def propose_expression(self, name, formula, **options):
        replaces = name if options["replace"] and not options["check"] else None
        self.do(lambda s: s.propose_expression(name, formula, **options), replaces)

    @rule(
        name=NAMES,
        fields=st.sampled_from(["a", "b", "c", "n", "bc"]),
        start=st.sampled_from([0, 150]),
        source=SOURCES,
        check=st.booleans(),
        replace=st.booleans(),
    )
    def backfill(self, name, fields, start, **options):
        values = np.squeeze([self.fields[each][start:] for each in fields]).T
        replaces = name if options["replace"] and not options["check"] else None
        options["positions"] = range(start, ROWS)
        self.do(lambda s: s.propose({name: values}, **options), replaces)

    @rule(name=NAMES, field=st.sampled_from("abc"), source=SOURCES)
    def top_up(self, name, field, source):
        self.do(lambda s: s.top_up(name, range(ROWS), self.fields[field], source=source))

    @rule(index=st.integers(0, 3))
    def adopt(self, index):
        if passed := self.selector.passed:
            name = passed[index % len(passed)]
            self.do(lambda s: s.adopt(name), name if self.selector.waiting(name).replace else None)

    @rule(name=NAMES)
    def retire(self, name):
        self.do(lambda s: s.retire(name) and None)

    @rule(giver=SOURCES, taker=SOURCES, share=st.floats(0.01, 1))
    def transfer(self, giver, taker, share):
        wealth = self.selector.wealth
        self.do(lambda s: s.transfer(giver or "shared", taker or "shared", share=share))
        assert self.selector.wealth <= wealth or self.selector.settings.interactions

    @rule(faded=st.booleans())
    def observe(self, faded):
        y, self.fields = draw(self.rng, faded=faded)
        self.selector.observe(y, self.fields)
        self.settle()

    @rule()
    def restart(self):
        self.selector = restored(self.selector)


TestTeam = Team.TestCase
TestTeam.settings = settings(
    max_examples=100, stateful_step_count=30, deadline=None, derandomize=True
)
