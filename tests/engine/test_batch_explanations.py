"""What `select` says beside its verdicts: leaks' partners, advice, and effects by level."""

import re

import numpy as np
import pytest

from stream_app.engine.batch import METHODS, select
from stream_app.engine.batch.advice import WITH_ARGUMENTS, WITH_FLAGS
from stream_app.engine.verdicts import Code, Verdicts, Veto
from tests.compatibility.surface import parser_of

ROWS = 3_000
A, B, C, CAUSE, ERROR = np.random.default_rng(0).normal(size=(5, ROWS))
each_method = pytest.mark.parametrize("method", METHODS)


@each_method
def test_only_the_features_that_a_leak_needs_get_a_caveat(method):
    last = CAUSE + C
    columns = {"cause": CAUSE, "a": 3 * A, "b": 2 * B, "last": last}
    found = select(3 * A + 2 * B + last, columns, method=method)
    assert sorted(found.selected) == ["a", "b", "cause"]
    assert found.partners == {"last": ["a", "b"]}
    reasons = {each.name: each.reason for each in found.verdicts}
    assert [name for name, reason in reasons.items() if "part of a leak" in reason] == ["a", "b"]
    assert list(found.caveats) == ["a", "b"]
    assert reasons["last"].endswith("it needs 'a' and 'b'.")


@each_method
def test_a_copy_of_the_target_has_no_partner(method):
    y = A + B + ERROR
    found = select(y, {"a": A, "copy": y + C / 20, "exact": y, "b": B}, method=method)
    assert sorted(found.selected) == ["a", "b"]
    assert (found.partners, found.caveats) == ({"copy": [], "exact": []}, {})


@each_method
def test_a_part_that_is_too_small_to_be_needed_for_leak_r2_is_a_partner_too(method):
    large = 11 * A + 4 * CAUSE
    found = select(large + B, {"large": large, "cause": CAUSE, "small": B}, method=method)
    assert sorted(found.selected) == ["cause", "small"]
    assert found.partners == {"large": ["small"]}


def test_each_leak_has_its_own_partners_however_many_there_are():
    y = 2 * A + 2 * B + ERROR
    rests = {f"rest{at}": y - 2 * (A, B)[at % 2] + C / 100 for at in range(12)}
    found = select(y, {"a": A, "b": B, **rests}, method="stream")
    assert found.partners == {name: ["ab"[at % 2]] for at, name in enumerate(rests)}
    assert "'rest8' or 1 more" in found.caveats["a"]


def test_a_class_that_two_columns_decide():
    columns = {"cause": CAUSE, "a": A, "b": B + CAUSE}
    found = select(A + B + CAUSE > 0, columns, family="binomial", method="stream")
    assert (found.selected, found.partners) == (["cause", "a"], {"b": ["a"]})


def test_a_product_of_a_partner_gets_a_caveat():
    rest = A * B / 2 + B + C
    found = select(4 * A + rest, {"a": A, "b": B, "rest": rest}, interactions=True)
    assert (found.selected, list(found.caveats)) == (["a", "b", "a * b"], ["a", "a * b"])


def every_reason(advice):
    """Give the sentence for each code that a table can get, and for each veto."""
    live = (Code.PASSED, Code.ADOPTED, Code.NO_BUDGET, Code.NAME_IN_USE, Code.RESERVED)
    codes = [code for code in Code if code not in live]
    verdicts = Verdicts(["x"] * (len(codes) + len(Veto)))
    verdicts.codes[: len(codes)], verdicts.vetoes[len(codes) :] = codes, list(Veto)
    verdicts.bid[:], verdicts.advice = 0.01, advice
    return " ".join(verdicts.reason)


def test_advice_names_only_what_select_can_do():
    live = re.compile(r"(?i)propose|release|window|wait|transfer|adopt|carry")
    assert live.search(every_reason(Verdicts.advice))
    assert not live.search(every_reason(WITH_ARGUMENTS) + every_reason(WITH_FLAGS))
    assert "--" not in every_reason(WITH_ARGUMENTS)
    assert "_" not in every_reason(WITH_FLAGS)
    flags = set(re.findall(r"--[a-z-]+", every_reason(WITH_FLAGS)))
    assert {"--allow-leaks", "--groups"} < flags
    assert flags < {flag for each in parser_of("select")._actions for flag in each.option_strings}
    full = select(A + B + ERROR, {"a": A, "b": B}, max_features=1, flags=True)
    assert full.warnings[0].endswith("See --max-features.")


@pytest.mark.parametrize(
    "levels", [["-10", "-2", "1.25", "1.5", "9", "10"], ["a-2", "a-10", "b", "Week 9", "week 10"]]
)
def test_levels_are_in_order_and_measured_against_the_reference(levels):
    codes = np.random.default_rng(1).integers(0, len(levels) + 1, ROWS)
    codes[codes == len(levels)] = 3
    y = codes + ERROR
    found = select(y, {"kind": np.array(levels)[codes]}, categorical=["kind"])
    (effect,) = found.effects
    assert effect.reference == levels[3]
    assert [term.level for term in effect.terms] == levels
    for code, term in enumerate(effect.terms):
        assert term.coefficients == pytest.approx([y[codes == code].mean() - y[codes == 3].mean()])
        assert term.share == pytest.approx(np.mean(codes == code))


def test_rare_levels_and_missing_values_come_after_the_levels():
    kind = np.where(A > 0.5, "high", "low").astype(object)
    kind[:3], kind[3:100] = "rare", None
    (effect,) = select(A + ERROR, {"kind": kind}).effects
    names = ["kind=high", "kind=low", "kind is other", "kind is missing"]
    assert [term.name for term in effect.terms] == names
    assert sum(term.share for term in effect.terms[:3]) == pytest.approx(1)
