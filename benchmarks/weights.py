"""A rare outcome, logged with 95% of the negatives dropped and the rest weighted by 20.

python -m benchmarks.weights

The deployed model knows the true effects of its two inputs, and its score is on the scale of all
rows, dropped or not. Each candidate is judged alone.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special
from threadpoolctl import threadpool_limits

from benchmarks.first_bid import BLOCK, FIRST_BID, accepted_alone, opener, share
from benchmarks.retraining import ECHOES
from benchmarks.simulation import argument_parser, generators, normal, print_table

POPULATION, KEPT_NEGATIVES, EFFECT = 70_000, 0.05, 0.3
WEIGHTED = {"family": "binomial", "weight": "w"}
CONTENDERS = {
    "score and inputs": WEIGHTED | {"baseline": "score", "baseline_inputs": ["a", "b"]},
    "score alone": WEIGHTED | {"baseline": "score"},
    "inputs alone": WEIGHTED | {"baseline_inputs": ["a", "b"]},
}


def down_sampled(rng: Generator) -> tuple[np.ndarray, pd.DataFrame, np.ndarray]:
    """Give about 5,000 rows: the target, the logged fields, and a feature that the model lacks."""
    a, b, lacking = rng.standard_normal((3, POPULATION))
    known = -4.4 + a + 0.5 * b
    y = rng.random(POPULATION) < special.expit(known + EFFECT * lacking)
    kept = y | (rng.random(POPULATION) < KEPT_NEGATIVES)
    fields = {"score": special.expit(known), "a": a, "b": b}
    frame = pd.DataFrame(fields | {"w": np.where(y, 1, 1 / KEPT_NEGATIVES)})
    return 1.0 * y[kept], frame[kept], lacking[kept]


def verdicts(runs: int, seed: int, **settings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mark what is accepted of the true feature, of transforms of an input, and of noise."""
    marks = []
    for rng in generators(seed, runs):
        y, frame, lacking = down_sampled(rng)
        echoes = [transform(frame["a"]) for transform in (*ECHOES.values(), np.exp)]
        X = np.column_stack([lacking, *echoes, normal(rng, len(y), BLOCK - len(echoes))])
        marks.append(accepted_alone(opener(y, frame, **settings), X))
    true, transforms, noise = np.split(np.array(marks), [1, 1 + len(echoes)], axis=1)
    return true, transforms, noise


def _rows(runs: int, seed: int) -> Iterator[list[str]]:
    for name, settings in CONTENDERS.items():
        true, transforms, noise = verdicts(runs, seed, **settings)
        yield [name, share(true), share(transforms), f"{1e3 * noise.mean():.2f}"]


def main() -> None:
    args = argument_parser(__doc__, runs=200).parse_args()
    print_table(
        f"Accepted at a bid of {FIRST_BID:.2g}",
        ["Given", f"Effect of {EFFECT} on the log odds", "Transforms", "Noise, per 1,000"],
        _rows(args.runs, args.seed),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
