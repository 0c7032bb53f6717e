"""For each family of targets: mFDR, and how often the interval of a gain holds the true gain.

python -m benchmarks.families [--tables mfdr unequal coverage] [--rules steady vif streamwise]

With a baseline, the target also depends on an input that every candidate correlates with, and the
deployed model overstates that input's effect.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.random import Generator
from scipy import special
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from threadpoolctl import threadpool_limits

from benchmarks.false_discoveries import MIXED_COLUMNS, TRUE_COLUMNS, mixed_counts, noise_accepted
from benchmarks.first_bid import opener, share
from benchmarks.retraining import CLASSIFIED, deviances
from benchmarks.simulation import (
    NULLS,
    ROWS,
    argument_parser,
    generators,
    marginal_fdr,
    normal,
    print_table,
)
from stream_app import Selector
from stream_app.engine.config import RULES

TABLES = ("mfdr", "unequal", "coverage")
FAMILIES = ("gaussian", "binomial", "poisson", "multinomial")
CLASSES = np.array(["high", "low", "middle"])
CLASS_SLOPES = np.array([1, -1, 0])
UNEQUAL_NOISE = NULLS[1]
EFFECT, INPUT_EFFECT, STATED_INPUT_EFFECT, CORRELATION = 0.3, 0.6, 0.8, 0.5
COVERAGE_ROWS, POPULATION = 5_000, 1_000_000
NOISE_RUNS_FACTOR = 5
"""With nothing true to find, mFDR is noisier, and needs this many times the runs."""


def _mean(family: str, predictor: np.ndarray) -> np.ndarray:
    if family == "multinomial":
        return special.softmax(np.outer(predictor, CLASS_SLOPES), axis=1)
    if family == "binomial":
        return special.expit(predictor - 1)
    return np.exp(predictor) if family == "poisson" else predictor


def _target(family: str, mean: np.ndarray, rng: Generator) -> np.ndarray:
    if family == "multinomial":
        return CLASSES[rng.multinomial(1, mean).argmax(axis=1)]
    if family == "binomial":
        return rng.binomial(1, mean)
    return rng.poisson(mean) if family == "poisson" else rng.normal(mean)


@dataclass(frozen=True)
class Design:
    family: str
    baseline: bool

    @property
    def cells(self) -> list[str]:
        return [self.family, "yes" if self.baseline else "no"]

    def draw(
        self, rng: Generator, rows: int, effects: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give a target, the deployed model's input, and a candidate for each effect."""
        X, known = normal(rng, rows, len(effects)), np.zeros(rows)
        if self.baseline:
            known = rng.standard_normal(rows)
            X = np.sqrt(1 - CORRELATION**2) * X + CORRELATION * known[:, None]
        mean = _mean(self.family, INPUT_EFFECT * known + X @ effects)
        return _target(self.family, mean, rng), known, X

    def selector(self, y: np.ndarray, known: np.ndarray) -> Selector:
        if not self.baseline:
            return opener(y, family=self.family)()
        score = _mean(self.family, STATED_INPUT_EFFECT * known)
        names = [f"score.{label}" for label in CLASSES] if score.ndim == 2 else ["score"]
        frame = dict(zip(names, np.atleast_2d(score.T), strict=True)) | {"known": known}
        return opener(y, frame, family=self.family, baseline="score", baseline_inputs=["known"])()


DESIGNS = tuple(Design(*each) for each in product(FAMILIES, (False, True)))


def counts(design: Design, true_count: int, runs: int, seed: int) -> tuple[list[int], list[int]]:
    """Give each run's count of false acceptances, and of all acceptances."""
    false, total = [], []
    for rng in generators(seed, runs):
        true = rng.permutation(MIXED_COLUMNS) < true_count
        y, known, X = design.draw(rng, ROWS, EFFECT * true * rng.choice([-1, 1], MIXED_COLUMNS))
        chosen = design.selector(y, known).propose(X).status == "accepted"
        false.append(int((chosen & ~true).sum()))
        total.append(int(chosen.sum()))
    return false, total


def true_gain(design: Design, seed: int, rows: int = POPULATION) -> float:
    """Give the share of the deviance that one feature saves, by scikit-learn on many rows."""
    y, known, x = design.draw(np.random.default_rng(seed), rows, np.array([EFFECT]))

    def deviance(X: np.ndarray) -> float:
        if design.family in CLASSIFIED:
            predicted = LogisticRegression(tol=1e-6).fit(X, y).predict_proba(X)
        else:
            model = PoissonRegressor(alpha=0) if design.family == "poisson" else LinearRegression()
            predicted = model.fit(X, y).predict(X)
        return deviances(design.family, y, predicted).sum()

    return 1 - deviance(np.column_stack([known, x])) / deviance(known[:, None])


def gains(design: Design, runs: int, seed: int) -> np.ndarray:
    """Give the low end, the estimate and the high end, for each run that accepts the feature."""
    results = []
    for rng in generators(seed, runs):
        y, known, x = design.draw(rng, COVERAGE_ROWS, np.array([EFFECT]))
        verdicts = design.selector(y, known).propose(x)
        if verdicts.status[0] == "accepted":
            results.append((verdicts.gain_low[0], verdicts.gain[0], verdicts.gain_high[0]))
    return np.reshape(results, (-1, 3)).T


def _mfdr_cells(noise: list[int], false: list[int], total: list[int]) -> list[str]:
    rates = (marginal_fdr(noise, noise), marginal_fdr(false, total))
    found = np.mean(total) - np.mean(false)
    return [*(f"{rate:.3f} ± {error:.4f}" for rate, error in rates), f"{found:.1f}"]


def _mfdr_rows(runs: int, seed: int) -> Iterator[list[str]]:
    for design in DESIGNS:
        noise, _ = counts(design, 0, NOISE_RUNS_FACTOR * runs, seed)
        yield [*design.cells, *_mfdr_cells(noise, *counts(design, TRUE_COLUMNS, runs, seed))]


def _unequal_rows(rules: Sequence[str], runs: int, seed: int) -> Iterator[list[str]]:
    for rule in rules:
        noise = noise_accepted(UNEQUAL_NOISE, NOISE_RUNS_FACTOR * runs, seed, rule=rule)
        yield [rule, *_mfdr_cells(noise, *mixed_counts(UNEQUAL_NOISE, 3 * runs, seed, rule=rule))]


def _coverage_rows(runs: int, seed: int) -> Iterator[list[str]]:
    for design in DESIGNS:
        truth, (low, gain, high) = true_gain(design, seed), gains(design, runs, seed)
        covered = (low <= truth) & (truth <= high)
        yield [*design.cells, f"{truth:.2%}", f"{gain.mean():.2%}", share(covered)]


def main() -> None:
    parser = argument_parser(__doc__, runs=500)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=RULES, help="for `unequal`")
    args = parser.parse_args()
    rates = ["All noise", f"{TRUE_COLUMNS} true in {MIXED_COLUMNS}", "True found"]
    if "mfdr" in args.tables:
        print_table(
            f"mFDR ± standard error, on {ROWS:,} rows",
            ["Family", "Baseline", *rates],
            _mfdr_rows(args.runs, args.seed),
        )
    if "unequal" in args.tables:
        print_table(
            f"mFDR ± standard error, with target and candidates {UNEQUAL_NOISE.name}",
            ["Rule", *rates],
            _unequal_rows(args.rules, args.runs, args.seed),
        )
    if "coverage" in args.tables:
        print_table(
            f"The gain of an effect of {EFFECT}, on {COVERAGE_ROWS:,} rows",
            ["Family", "Baseline", "True gain", "Mean estimate", "95% intervals that hold it"],
            _coverage_rows(args.runs, args.seed),
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
