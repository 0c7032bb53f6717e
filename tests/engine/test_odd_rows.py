"""Seeded streams of odd rows under every kind of setting: nothing but InputError may be raised."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from stream_app import InputError, Selector
from stream_app.engine.batch import METHODS, select
from stream_app.engine.config import FAMILY_NAMES, PROBLEM_SETTINGS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def _pick(rng, *options):
    return options[rng.integers(len(options))]


def _spoilt(rng, column):
    """Give the column, most often as it is."""
    count = len(column)
    return _pick(
        rng,
        *[column] * 12,
        np.full(count, np.nan),
        np.full(count, column[0]),
        np.where(rng.random(count) < _pick(rng, 0.1, 0.97), np.nan, column),
        np.where(rng.random(count) < 0.5, 0, column),
        np.sort(column),
        column.round(),
    )


def _settings(rng, family):
    return {
        "family": family,
        "baseline": _pick(rng, None, "score", "score"),
        "baseline_inputs": _pick(rng, [], ["a"], ["a", "kind", "emb"]),
        "groups": _pick(rng, [], ["user"], ["user", "kind"]),
        "weight": _pick(rng, None, "w"),
        "shape": _pick(rng, None, "auto", "line"),
        "interactions": _pick(rng, False, False, True),
        "leak_r2": _pick(rng, None, 0.99),
    }


def _rows(rng, family, count, scale):
    a, x, z = rng.normal(size=(3, count))
    user = rng.integers(_pick(rng, 1, 3, 50, 50, 10**6), size=count)
    linear = _pick(rng, 1, 1, 1, 20) * (a + x + np.abs(z) + x * np.sign(a)) / 2 - _pick(rng, 0, 4)
    linear = linear + np.cumsum(rng.normal(size=count)) * _pick(rng, 0, 0, 0.2) + np.sin(user)
    y, score = {
        "gaussian": lambda: (rng.normal(linear, _pick(rng, 1, 1, 0)) * scale, a * scale),
        "binomial": lambda: (1.0 * (rng.logistic(linear) > 0), special.expit(a)),
        "poisson": lambda: (1.0 * rng.poisson(np.exp(linear.clip(max=25))), np.exp(a)),
        "multinomial": lambda: (rng.normal(linear).round().clip(-1, 2), special.expit(a)),
    }[family]()
    fields = {
        "a": a * scale,
        "x": x,
        "z": z * scale,
        "w": rng.lognormal(0, _pick(rng, 0, 5), count),
    }
    fields |= {"user": 1.0 * user, "per_user": np.sin(user), "copy": y}
    names = [f"score.{k}" for k in range(-1, 3)] if family == "multinomial" else ["score"]
    fields |= {name: score ** (1 + k) for k, name in enumerate(names)}
    fields = {name: _spoilt(rng, column) for name, column in fields.items()}
    fields["kind"] = rng.choice(["p", "q", "r"], count)
    fields["emb"] = rng.normal(size=(count, _pick(rng, 3, 3, 3, 2))) + z[:, None]
    return _spoilt(rng, y), fields


@pytest.mark.parametrize("seed", range(20))
def test_odd_rows_give_verdicts_or_input_errors(seed):
    rng = np.random.default_rng(seed)
    family, window = _pick(rng, *FAMILY_NAMES), _pick(rng, 45, 300, 900)
    settings, scale = _settings(rng, family), _pick(rng, 1, 1, 1, 1e-100, 1e100)
    selector = Selector(window=window, **settings)
    for step in range(12):
        y, fields = _rows(rng, family, _pick(rng, 1, window // 2, window), scale)
        selector.observe(y, fields, times=_pick(rng, None, step + rng.random(len(y))))
        with suppress(InputError):
            names = ["x", "z", "kind", "emb", "per_user", "a", "copy"][: _pick(rng, 2, 6, 7)]
            verdicts = selector.propose_fields(names)
            assert np.isfinite([verdicts.p_value, verdicts.gain]).all()
            assert all(0 <= each.gain <= 1 and each.reason for each in verdicts)
        selector.review()
        assert np.isfinite([*selector.coefficients.values(), selector.r_squared]).all()
        if step == 6:
            changes = _settings(
                rng, _pick(rng, family, "gaussian") if family != "multinomial" else family
            )
            selector.reconfigure(
                replace(selector.settings, **{k: changes[k] for k in PROBLEM_SETTINGS})
            )
    y, fields = _rows(rng, family, window, scale)
    with suppress(InputError):
        found = select(y, fields, method=_pick(rng, *METHODS), **settings)
        assert len(found.predict(fields)) == window
