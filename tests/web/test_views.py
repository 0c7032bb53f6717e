"""What a model's view gives a feature's page."""

import numpy as np
import pytest

from tests.runtime.rig import Rig

ROWS = 3000
X, Z, ERROR = np.random.default_rng(0).normal(size=(3, ROWS))


def selected(y, x, **settings):
    rig = Rig(shape="auto", **settings)
    rig.observe(y=y.tolist(), features={"x": x.tolist()})
    rig.propose(name="x")
    return rig.view["selected"][0]


def test_a_curve_is_the_batch_fit_at_its_knots_against_the_average_row():
    y = X**2 + ERROR
    curve = selected(y, X, disclosure="full")["curve"]
    knots = np.array(curve["knots"])

    def design(values):
        """Hinges that end at the last knot, since both tails have one slope."""
        hinges = np.maximum(np.minimum(values, knots[-1])[:, None] - knots[:-1], 0)
        return np.column_stack([values**0, values, hinges])

    expected = design(knots) @ np.linalg.lstsq(design(X), y)[0] - y.mean()
    np.testing.assert_allclose(curve["heights"], [expected], rtol=1e-6)  # two ways to one fit


def test_a_rounded_curve_keeps_its_shape_and_lies_on_few_steps():
    y = X**2 + ERROR
    (rounded,), (full,) = (
        selected(y, X, disclosure=each)["curve"]["heights"] for each in ("rounded", "full")
    )
    assert np.ptp(full) / 20 == pytest.approx(0.2, abs=0.05)
    assert rounded == pytest.approx([0.2 * round(each / 0.2) for each in full])


def test_a_curve_of_few_values_begins_at_the_lowest():
    x = np.arange(ROWS) % 3
    curve = selected(4.0 * (x == 1) + ERROR, x)["curve"]
    assert curve["knots"] == [0, 1, 2]
    assert curve["heights"][0] == pytest.approx([-4 / 3, 8 / 3, -4 / 3], abs=0.2)


def test_each_class_has_a_curve_of_its_own():
    kinds = np.select([X**2 + ERROR > 2, Z > 0], ["far", "b"], "a")
    feature = selected(kinds, X, family="multinomial")
    spans = dict(zip(feature["classes"], np.ptp(feature["curve"]["heights"], axis=1), strict=True))
    assert spans["far"] > 2 * max(spans["a"], spans["b"])


def test_a_category_names_its_reference_level():
    x = np.where(X > 1, "rare", "usual")
    assert selected((X > 1) + ERROR, x)["reference"] == "usual"


def test_a_pending_event_says_what_it_has_so_far():
    rig = Rig()
    rig.observe(y=[1, 2, 3], features={"a": [1, 2, None], "v": [[1, 2]] * 3})
    rig.propose(name="sum", expression="a + b")
    rig.propose(name="v")
    rig.propose(name="a", id="cut", ids=[1], values=[1], parts=3)
    rig.observe(y=4, features={"a": 1})
    told = [
        (each["carried"], each["backfill"], each["parts_missing"]) for each in rig.view["pending"]
    ]
    assert told == [({"a": 3, "b": 0}, False, 0), ({"v": 3}, False, 0), ({}, True, 2)]
