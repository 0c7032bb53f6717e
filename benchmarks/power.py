"""What is found: the guard's power at a small bid, and the default rule's against its peers.

python -m benchmarks.power
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from scipy import special
from threadpoolctl import threadpool_limits

from benchmarks.simulation import (
    ROWS,
    Columns,
    accepted,
    argument_parser,
    autoregressive,
    generators,
    marginal_fdr,
    normal,
    print_table,
)
from stream_app.engine.config import RULES, SelectorSettings
from stream_app.engine.investing.wealth import Account, next_bid, plan_bids

BID = 1e-5
STREAM_LENGTH = 1_000
MISSES = 100_000

# Makes a target and one candidate.
Case = Callable[[Generator], tuple[np.ndarray, np.ndarray]]


def _linear(feature: Columns, effect: float, noise: Columns = normal) -> Case:
    def make(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        x = feature(rng, ROWS, 1)
        return (effect * x + noise(rng, ROWS, 1))[:, 0], x

    return make


def _flag(share: float) -> Columns:
    return lambda rng, rows, _: 1.0 * (rng.permutation(rows) < share * rows)[:, None]


def _trend(_: Generator, rows: int, __: int) -> np.ndarray:
    return np.linspace(-(3**0.5), 3**0.5, rows)[:, None]


def _rare_target(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    x = _flag(0.03)(rng, ROWS, 1)
    return 1.0 * (rng.random(ROWS) < np.where(x[:, 0], 0.7, 0.02)), x


def _hours(effect: float) -> Case:
    def make(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        hours, pattern = np.arange(ROWS) % 24, rng.standard_normal(24)
        y = effect * pattern[hours] / pattern.std() + rng.standard_normal(ROWS)
        return y, np.char.add("h", hours.astype(str))[:, None]

    return make


CASES: dict[str, Case] = {
    "normal, effect 0.22": _linear(normal, 0.22),
    "2% flag, effect 3": _linear(_flag(0.02), 3),
    "3% flag that lifts a 2% target to 70%": _rare_target,
    "AR(1) at 0.9, effect 0.6, in such noise": _linear(
        autoregressive(0.9), 0.6, autoregressive(0.9)
    ),
    "hour of the day as a category, effect 0.5": _hours(0.5),
    "hour of the day as a category, effect 5": _hours(5),
    "linear trend, effect 0.3": _linear(_trend, 0.3),
}
WEAK_CASES: dict[str, Case] = {
    "normal, effect 0.16": _linear(normal, 0.16),
    "2% flag, effect 1.2": _linear(_flag(0.02), 1.2),
    "hour of the day as a category, effect 0.3": _hours(0.3),
    "linear trend, effect 0.16": _linear(_trend, 0.16),
}


def power(case: Case, runs: int, seed: int, test: str = "guarded") -> float:
    found = [accepted(*case(rng), max_bid=BID, test=test)[0] for rng in generators(seed, runs)]
    return float(np.mean(found))


def bid_after_misses(rule: str) -> float:
    settings = SelectorSettings(rule=rule)
    plan = plan_bids(Account(settings.initial_wealth), MISSES, settings)
    return next_bid(plan.after_rejections(MISSES), settings)


def _invest(p_values: np.ndarray) -> np.ndarray:
    """Mark what the default rule accepts."""
    settings = SelectorSettings()
    account, chosen = Account(settings.initial_wealth), np.zeros(len(p_values), dtype=bool)
    while True:
        rest = p_values[account.tested :]
        plan = plan_bids(account, len(rest), settings)
        passed = np.flatnonzero(rest <= plan.bids)
        if not passed.size:
            return chosen
        account = plan.after_acceptance(int(passed[0]))
        chosen[account.tested - 1] = True


def _rule_rows(runs: int, seed: int) -> Iterator[list[str]]:
    # Imported here so that the tests, which use the rest of this file, need no `bench` extra.
    from online_fdr.p_values.investing.addis.addis import Addis
    from online_fdr.p_values.investing.lord.plus_plus import LordPlusPlus
    from online_fdr.p_values.investing.saffron.saffron import Saffron

    for share in (0.005, 0.02, 0.1):
        for shift in (3, 4, 5):
            found, false, total = [], [], []
            for rng in generators(seed, runs):
                true = rng.permutation(STREAM_LENGTH) < share * STREAM_LENGTH
                p_values = 2 * special.ndtr(-np.abs(rng.standard_normal(len(true)) + shift * true))
                peers = (
                    LordPlusPlus(alpha=0.05, wealth=0.005),
                    Saffron(alpha=0.05, wealth=0.025, lambda_=0.5),
                    Addis(alpha=0.05, wealth=0.025, lambda_=0.25, tau=0.5),
                )
                ours = _invest(p_values)
                theirs = [list(map(peer.test_one, p_values.tolist())) for peer in peers]
                found.append((np.array([ours, *theirs]) & true).sum(axis=1))
                false.append((ours & ~true).sum())
                total.append(ours.sum())
            means = np.mean(found, axis=0)
            yield [
                f"{share:.1%}",
                str(shift),
                *(f"{mean:.2f}" for mean in means),
                f"{means[0] / means[1:].max():.2f}",
                f"{marginal_fdr(false, total)[0]:.3f}",
            ]


def main() -> None:
    args = argument_parser(__doc__, runs=400).parse_args()
    print_table(
        f"Power at a bid of {BID:g}, with {ROWS:,} rows",
        ["Feature", "Guarded", "Textbook"],
        (
            [name, *(f"{power(case, args.runs, args.seed, t):.3f}" for t in ("guarded", "paper"))]
            for name, case in (CASES | WEAK_CASES).items()
        ),
    )
    print_table(
        f"The bid after {MISSES:,} straight rejections",
        ["Rule", "Bid"],
        ([rule, f"{bid_after_misses(rule):.1e}"] for rule in RULES),
    )
    print_table(
        f"True features found among {STREAM_LENGTH:,} p-values",
        ["True", "Shift", "steady", "LORD++", "SAFFRON", "ADDIS", "Ratio to best", "steady's mFDR"],
        _rule_rows(args.runs, args.seed),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
