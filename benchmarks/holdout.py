"""An adaptive analyst against a plain holdout and against Thresholdout, after Dwork and others.

The analyst asks how well each feature predicts alone, keeps those that both the training rows and
the holdout favour, and asks for the accuracy of all of them together. Chance is 50%.

python -m benchmarks.holdout
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.simulation import argument_parser, generators, print_table
from stream_app.engine import holdout
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.rows import to_rows
from stream_app.engine.data.window import Window
from stream_app.engine.query import Metric, Query, to_query


class Accuracies(NamedTuple):
    reported: float
    fresh: float
    """Of the same fit, on rows that nobody has seen."""
    charged: int


def analyse(
    rng: Generator, rows: int, features: int, true_count: int = 0
) -> tuple[Accuracies, Accuracies]:
    """Give the results with a plain holdout and with ours. Labels are random but for true ones."""
    training, held_out, fresh = (_window(rng, rows, features, true_count) for _ in range(3))
    seed, ledger, charged = rng.bytes(32), holdout.QueryBudget(), 0

    def query(names: Sequence[str], tried: Window) -> Query:
        return to_query(training, tried, [], names, SelectorSettings())

    def plain(names: Sequence[str], metric: Metric, tried: Window = held_out) -> float:
        return float(query(names, tried).scores(metric)[1].mean())

    def reusable(names: Sequence[str], metric: Metric) -> float:
        nonlocal ledger, charged
        assert ledger.balance(rows, rows) >= 1, "the budget ran out"
        reply, ledger = holdout.ask(query(names, held_out), metric, seed, ledger, held_out)
        charged += reply.charged
        return reply.value

    def analyst(ask: Callable[[Sequence[str], Metric], float]) -> Accuracies:
        # A feature's R² is above the usual where both sets of rows agree on its sign.
        answers = {name: ask([name], "r2") for name in training.names}
        usual = np.median(list(answers.values()))
        kept = [
            name
            for name, answer in answers.items()
            if answer > usual
            and np.corrcoef(training.column(name), training.y)[0, 1] ** 2 > 1 / rows
        ]
        return Accuracies(ask(kept, "accuracy"), plain(kept, "accuracy", fresh), charged)

    return analyst(plain), analyst(reusable)


def _window(rng: Generator, rows: int, features: int, true_count: int) -> Window:
    X = rng.standard_normal((rows, features))
    window = Window(rows)
    window.write(to_rows(0.2 * X[:, :true_count].sum(axis=1) + rng.standard_normal(rows) > 0, X))
    return window


def main() -> None:
    args = argument_parser(__doc__, runs=5).parse_args()

    def row(labels: str, true_count: int) -> list[str]:
        runs = [analyse(rng, 2_000, 1_000, true_count) for rng in generators(args.seed, args.runs)]
        plain, ours = np.mean(runs, axis=0)
        return [labels, *(f"{share:.1%}" for share in (*plain[:2], *ours[:2])), f"{ours[2]:.0f}"]

    print_table(
        "Mean accuracy with 1,000 features, 2,000 training rows and 2,000 held-out rows",
        ["labels", "plain reports", "truth", "ours reports", "truth", "charged, of 400"],
        (row("random", 0), row("20 true features", 20)),
    )


if __name__ == "__main__":
    main()
