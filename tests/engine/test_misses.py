"""The proof that numbers miss their bid in every look, which may not change a verdict."""

import numpy as np
import pytest
from scipy import special

from stream_app import Selector
from stream_app.engine import compiled
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.errors import InputError
from stream_app.engine.inference import misses
from stream_app.engine.inference.scoring import score

KINDS = 20


@pytest.fixture(params=[True, False], ids=["kernel", "numpy"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(compiled, "AVAILABLE", compiled.AVAILABLE and request.param)


def own_model(family, rows, columns, seed=0, **settings):
    """Give a selector, and candidates of which every twentieth is plain noise."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    X = rng.normal(size=(columns, rows)).T
    kind = [X[:, at::KINDS] for at in range(KINDS)]
    width = kind[0].shape[1]
    kind[1][:] = np.exp(2 * kind[1])
    kind[2][:] = rng.standard_cauchy(kind[2].shape)
    kind[3][:] = kind[3] > np.linspace(0, 2.5, width)
    kind[4][:] = np.rint(kind[4] * np.linspace(0.3, 3, width))
    kind[5][:] = np.rint(kind[5]) + 1e-9 * rng.normal(size=kind[5].shape)
    kind[6][:] = a[:, None] + kind[6] * np.geomspace(1e-3, 1, width)
    kind[7][:] = np.sin(np.outer(b, np.linspace(0.5, 3, width)))
    kind[8][:] += np.geomspace(1e3, 1e17, width)
    kind[9][:] *= np.geomspace(1e-30, 1e30, width)
    kind[10][:] = kind[10].cumsum(axis=0)
    kind[11][: rows // 2] = 0
    kind[12][rng.random(kind[12].shape) < np.geomspace(1e-3, 0.5, width)] = np.nan
    kind[13][-1] = np.geomspace(1e2, 1e18, width)
    kind[14][:] = np.where(a[:, None] > 0, a[:, None], -np.abs(kind[14]))
    kind[15][:] = a[:, None] > np.linspace(-2, 2, width)
    strengths = np.linspace(1, 8, width) / np.sqrt(rows)
    effects = kind[16] + np.cos(2 * kind[17]) + kind[18] * b[:, None]
    linear = a + 0.5 * b + effects @ strengths * (3 if family == "binomial" else 1)
    frame = {"a": a, "b": b, "user": rng.integers(0, 50, rows), "w": rng.lognormal(size=rows)}
    if family == "multinomial":
        y = (np.outer(linear, [-1, 0, 1]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    else:
        y, frame["score"] = {
            "gaussian": (linear + rng.normal(size=rows), a),
            "binomial": (1.0 * (rng.random(rows) < special.expit(linear)), special.expit(a)),
            "poisson": (rng.poisson(np.exp(linear)), np.exp(a)),
        }[family]
        settings["baseline"] = "score"
    settings = {"shape": "auto", "baseline_inputs": ["a", "b"], "groups": ["user"]} | settings
    selector = Selector(family=family, **settings)
    selector.observe(y, frame)
    return selector, X


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(
    ("family", "rows", "settings"),
    [
        ("gaussian", 4_200, {}),
        ("gaussian", 700, {"shape": "line"}),
        ("binomial", 900, {"weight": "w"}),
        ("poisson", 1_300, {}),
        ("multinomial", 700, {}),
    ],
)
def test_what_is_proved_to_miss_does_miss(monkeypatch, family, rows, settings):
    selector, X = own_model(family, rows, 8 * KINDS, **settings)
    monkeypatch.setattr(misses, "_FEWEST_SCORED", X.shape[1])
    basis, settings = selector._fitted.basis(), selector.settings
    exact = score(basis, Candidates([""] * X.shape[1], X, {}), 0, X.shape[1], settings)
    assert len(set(exact.codes)) > 2
    # Levels that equal a p-value leave the bound no room.
    for level in (*np.sort(exact.p_values[exact.p_values < 1])[:-1:12], 1e-7):
        proved = misses.proved_misses(basis, X, settings.finds_curves, max(level, 1e-30)).indices
        assert not exact.codes[proved].any()
        assert (exact.p_values[proved] > level).all()
    assert {*range(0, X.shape[1], KINDS), 3, 4 + KINDS, 6 + 7 * KINDS} <= set(proved)


@pytest.mark.parametrize(
    ("family", "layout"),
    [("gaussian", np.asarray), ("poisson", lambda X: X.astype("f4", order="C"))],
)
def test_proofs_change_no_verdict(monkeypatch, family, layout):
    def proposed(cuts):
        selector, X = own_model(family, 2_100, 6 * KINDS)
        blocks = np.split(layout(X), cuts, axis=1)
        return [verdict for block in blocks for verdict in selector.propose(block)]

    def outcomes(verdicts):
        return [(v.code, v.bid, v.wealth, v.status == "accepted" and v.p_value) for v in verdicts]

    whole, split = proposed([]), proposed([3, 40, 90])
    monkeypatch.setattr(misses, "repays", lambda *_: False)
    exact = proposed([])
    assert outcomes(whole) == outcomes(split) == outcomes(exact)
    assert sum(v.status == "accepted" for v in exact) >= 2
    # Plain noise, random walks, and columns that begin halfway.
    some = [at for at in range(len(exact)) if at % KINDS in (10, 11, 19)]
    plain = np.array([[each[at].p_value for at in some] for each in (whole, exact)])
    assert not np.allclose(*plain, rtol=1e-10), "no shortcut was taken"
    # A band of 512 rows gives a curve's variance to about a tenth.
    np.testing.assert_allclose(*plain, atol=0.2)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("value", [np.inf, -1e200])
def test_a_value_that_is_too_large_is_refused(value):
    selector, X = own_model("gaussian", 700, 2 * KINDS)
    X[-1, 39] = value
    with pytest.raises(InputError, match="x39"):
        selector.propose(X)
    assert selector.tested == 0
