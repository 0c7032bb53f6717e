"""Verdicts about a deployed LightGBM, against the truth that retraining it finds.

python -m benchmarks.deployed_model [--data DIR] [--peers]

`benchmarks.retraining` gives the protocol, and `benchmarks.datasets` the data. Seed 0 was used to
tune the engine, so quote another.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks.datasets import public_tables
from benchmarks.first_bid import FIRST_BID, opener, share
from benchmarks.retraining import (
    CLASSIFIED,
    HELPFUL_Z,
    TREES,
    USELESS_Z,
    Case,
    build_case,
    deviances,
    lightgbm,
)
from benchmarks.simulation import generators, normal, print_table
from benchmarks.timing import best_seconds

TIMED_BLOCK = 1_000
BORUTA_ROUNDS = 50
CFI_PERMUTATIONS = 20
SHARES = ["Helpful accepted", "Useless accepted", "Useless real columns", "Echoes accepted"]

# Gives, for each of a case's candidates, whether it is accepted and its estimated gain.
Judge = Callable[[Case], Iterator[tuple[bool, float]]]


def ours(case: Case) -> Iterator[tuple[bool, float]]:
    open_selector = opener(case.y, case.frame, case.times, **case.settings)
    for candidate in case.candidates:
        verdicts = open_selector().propose({candidate.name: candidate.values})
        yield verdicts.status[0] == "accepted", verdicts.gain[0]


def score_first(case: Case) -> Iterator[tuple[bool, float]]:
    """Algorithm 1 has no baseline, so the score is its first candidate."""
    open_selector = opener(case.y, None, case.times, algorithm=1, max_bid=FIRST_BID)
    for candidate in case.candidates:
        verdicts = open_selector().propose(
            {"score": case.frame["score"].to_numpy(), candidate.name: candidate.values}
        )
        yield verdicts.status[1] == "accepted", np.nan


def _as_numbers(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Give the score and inputs, and the candidates. The peers take neither text nor gaps."""

    def convert(frame: pd.DataFrame) -> np.ndarray:
        text = frame.select_dtypes(exclude="number")
        frame = frame.assign(**{name: pd.factorize(text[name])[0] for name in text})
        return frame.fillna(frame.median()).fillna(0).to_numpy(float)

    known = case.frame.drop(columns=case.settings.get("groups", []))
    return convert(known), convert(pd.DataFrame({c.name: c.values for c in case.candidates}))


def boruta(case: Case) -> Iterator[tuple[bool, float]]:
    """Boruta seeks every relevant column, so it takes all of a case's candidates at once."""
    from boruta import BorutaPy

    known, candidates = _as_numbers(case)
    model = lightgbm(case.settings["family"])
    search = BorutaPy(model, n_estimators=TREES, max_iter=BORUTA_ROUNDS, random_state=0)
    search.fit(np.column_stack([known, candidates]), case.y)
    for kept in search.support_[known.shape[1] :]:
        yield kept, np.nan


def conditional_importance(case: Case) -> Iterator[tuple[bool, float]]:
    """hidimstat's CFI, trained on the window's first half and tested on the rest, at our bid.

    The p-value is its default one, a t-test over the permutations.
    """
    from hidimstat import CFI

    # It warns when, as here, only some of the columns are tested.
    warnings.filterwarnings("ignore", "The number of features in X")
    known, candidates = _as_numbers(case)
    family, half = case.settings["family"], len(case.y) // 2
    for column in candidates.T:
        X = np.column_stack([column, known])
        test = CFI(
            lightgbm(family).fit(X[:half], case.y[:half]),
            method="predict_proba" if family in CLASSIFIED else "predict",
            loss=lambda y, predicted: deviances(family, y, predicted).mean(),
            n_permutations=CFI_PERMUTATIONS,
            features_groups={"candidate": [0]},
            feature_types="continuous",
            random_state=0,
        ).fit(X[:half], case.y[:half])
        importance = test.importance(X[half:], case.y[half:])[0]
        yield test.pvalues_[0] <= FIRST_BID, importance / test.loss_reference_


def judge_all(cases: Sequence[Case], judge: Judge) -> pd.DataFrame:
    """Give a row for each candidate, with the truth and the verdict."""
    return pd.DataFrame(
        [
            (case.name, c.name, c.kind, c.z, c.real_gain, bool(accepted), gain)
            for case in cases
            for c, (accepted, gain) in zip(case.candidates, judge(case), strict=True)
        ],
        columns=["data", "name", "kind", "z", "real_gain", "accepted", "gain"],
    )


def accepted_by_truth(results: pd.DataFrame) -> list[pd.Series]:
    """Give the verdicts on the helpful, the useless, the useless real columns, and the echoes."""
    helpful, useless, kind = results["z"] > HELPFUL_Z, results["z"] < USELESS_Z, results["kind"]
    groups = (helpful, useless, useless & (kind == "real"), kind == "echo")
    return [results["accepted"][group] for group in groups]


def gain_correlation(results: pd.DataFrame) -> float:
    """Give the rank correlation of estimated and real gains, over the helpful ones accepted."""
    found = results[results["accepted"] & (results["z"] > HELPFUL_Z)].dropna()
    return stats.spearmanr(found["gain"], found["real_gain"])[0] if len(found) > 2 else np.nan


def verdict_seconds(case: Case, seed: int) -> float:
    """Time a block of noise, the fit of the window included, and give one candidate's share."""
    X = normal(np.random.default_rng(seed), len(case.y), TIMED_BLOCK)
    open_selector = opener(case.y, case.frame, case.times, **case.settings)
    return best_seconds([lambda: open_selector().propose(X)], runs=2)[0] / TIMED_BLOCK


def _cells(results: pd.DataFrame) -> list[str]:
    correlation = gain_correlation(results)
    shares = map(share, accepted_by_truth(results))
    return [*shares, "" if np.isnan(correlation) else f"{correlation:.2f}"]


def _method_rows(cases: list[Case], results: pd.DataFrame, peers: bool) -> Iterator[list[str]]:
    yield ["ours", *_cells(results)]
    numeric = [case for case in cases if case.settings["family"] != "multinomial"]
    yield ["algorithm 1, score first (no multi-class)", *_cells(judge_all(numeric, score_first))]
    if peers:
        yield ["Boruta", *_cells(judge_all(cases, boruta))]
        yield ["hidimstat's CFI", *_cells(judge_all(cases, conditional_importance))]


def _cost_row(case: Case, seed: int) -> list[str]:
    verdict, retraining = verdict_seconds(case, seed), case.retraining_seconds
    times = (f"{1e3 * verdict:.2f}", f"{1e3 * retraining:.0f}", f"1/{retraining / verdict:.0f}")
    return [case.name, case.settings["family"], f"{len(case.y):,}", *times]


def report(cases: list[Case], seed: int, peers: bool) -> None:
    results = judge_all(cases, ours)
    print_table(
        f"Candidates judged alone, at a bid of {FIRST_BID:.2g}",
        ["Method", *SHARES, "Rank correlation of gains"],
        _method_rows(cases, results, peers),
    )
    print_table(
        "Ours, by set",
        ["Data", *SHARES, "Rank correlation of gains"],
        ([name, *_cells(rows)] for name, rows in results.groupby("data", sort=False)),
    )
    print_table(
        f"CPU time of a verdict in a block of {TIMED_BLOCK:,}, and of a retraining",
        ["Data", "Family", "Window", "Verdict (ms)", "Retraining (ms)", "Ratio"],
        map(partial(_cost_row, seed=seed), {case.name: case for case in cases}.values()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the three UCI files")
    parser.add_argument("--splits", type=int, default=4, help="splits of each set's columns")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--peers", action="store_true", help="add Boruta and CFI, which are slow")
    args = parser.parse_args()
    cases = [
        build_case(table, rng)
        for table in public_tables(args.data)
        for rng in generators(args.seed, args.splits)
    ]
    report(cases, args.seed, args.peers)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
