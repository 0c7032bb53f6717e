"""Real panels, against columns that hold one random number for each entity.

python -m benchmarks.entities [--tables alone streamed power confirmation]

Such a column is noise, however many rows an entity has. Targets are taken as plain numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.random import Generator
from threadpoolctl import threadpool_limits

from benchmarks.datasets import Table, flights_by, r_panels
from benchmarks.first_bid import BLOCK, FIRST_BID, Opener, accepted_alone, opener, share
from benchmarks.simulation import (
    Columns,
    argument_parser,
    flags,
    generators,
    lognormal,
    normal,
    print_table,
)

TABLES = ("alone", "streamed", "power", "confirmation")
KINDS = {"normal": normal, "skewed": lognormal, "flags": flags(0.2)}
GROUPS = {"groups": ["entity"]}
CONTENDERS = {"No hint": {}, "With groups": GROUPS, "Algorithm 1": {"algorithm": 1}}
ENTITY_EFFECT, ROW_EFFECT = 0.4, 0.1
MOST_LET_IN = 10
FEW_COLUMNS = 20
"""Where much noise gets in, each acceptance takes a new model, and few columns show it."""


@dataclass(frozen=True)
class Panel:
    name: str
    y: np.ndarray
    entity: np.ndarray
    """Numbered from 0."""
    times: np.ndarray | None = None

    @classmethod
    def of(cls, table: Table) -> "Panel":
        """Classes become a flag for the most frequent one."""
        y = table.y == pd.Series(table.y).mode()[0] if table.family == "multinomial" else table.y
        return cls(table.name, y.astype(float), pd.factorize(table.entity)[0], table.times)

    def by_entity(self) -> "Panel":
        order = np.argsort(self.entity, kind="stable")
        return Panel(f"{self.name}, sorted by entity", self.y[order], self.entity[order])

    def per_entity(self, kind: Columns, rng: Generator, count: int) -> np.ndarray:
        return kind(rng, self.entity.max() + 1, count).T[:, self.entity].T

    def opener(self, **settings) -> Opener:
        frame = {"entity": self.entity} if "groups" in settings else None
        return opener(self.y, frame, self.times, **settings)


def _noise_blocks(panel: Panel, kind: Columns, columns: int, seed: int) -> Iterator[np.ndarray]:
    size = min(columns, BLOCK)
    return (panel.per_entity(kind, rng, size) for rng in generators(seed, columns // size))


def noise_alone(panel: Panel, kind: Columns, columns: int, seed: int, **settings) -> int:
    """Count the columns accepted, when each is a new model's first."""
    blocks = _noise_blocks(panel, kind, columns, seed)
    return sum(int(accepted_alone(panel.opener(**settings), X).sum()) for X in blocks)


def noise_streamed(panel: Panel, kind: Columns, columns: int, seed: int, **settings) -> int:
    """Count the columns accepted, when all go through one model."""
    selector = panel.opener(**settings)()
    for X in _noise_blocks(panel, kind, columns, seed):
        selector.propose(X)
    return selector.accepted


def found(panel: Panel, per_entity: bool, runs: int, seed: int, **settings) -> list[bool]:
    """Add a normal column to the target, and tell for each run whether it is accepted."""
    effect, results = (ENTITY_EFFECT if per_entity else ROW_EFFECT) * panel.y.std(), []
    for rng in generators(seed, runs):
        x = panel.per_entity(normal, rng, 1) if per_entity else normal(rng, len(panel.y), 1)
        shifted = replace(panel, y=panel.y + effect * x[:, 0])
        results.append(shifted.opener(**settings)().propose(x).status[0] == "accepted")
    return results


def confirmed(panel: Panel, runs: int, seed: int, **settings) -> list[bool]:
    """Tell, for each noise column that the textbook test lets in, whether it is ever confirmed.

    It is proposed on the earlier half of each entity's rows, and the later half are the fresh rows.
    """
    entity = pd.Series(panel.entity).groupby(panel.entity)
    late = (entity.cumcount() >= entity.transform("size") / 2).to_numpy()
    early = Panel(panel.name, panel.y[~late], panel.entity[~late])
    names, results = [f"x{j}" for j in range(BLOCK)], []
    for rng in generators(seed, runs):
        X = panel.per_entity(normal, rng, BLOCK)
        selector = early.opener(**settings)(
            test="paper", initial_wealth=1, max_features=MOST_LET_IN
        )
        selector.propose(X[~late], names)
        let_in = selector.selected
        fresh = {name: X[late, names.index(name)] for name in let_in}
        if "groups" in settings:
            fresh["entity"] = panel.entity[late]
        selector.observe(panel.y[late], fresh)
        passed = {c.name for c in selector.upkeep.take_changes() if c.status == "confirmed"}
        results += [name in passed for name in let_in]
    return results


def _noise_rows(panels: Sequence[Panel], count, columns: int, seed: int) -> Iterator[list[str]]:
    def rates(panel: Panel, own_seed: int, settings: dict) -> Iterator[float]:
        for name, kind in KINDS.items():
            unguarded = "algorithm" in settings or (name == "flags" and "groups" not in settings)
            tried = FEW_COLUMNS if unguarded else columns
            yield 1e3 * count(panel, kind, tried, own_seed, **settings) / tried

    def cells(row: np.ndarray, digits: int) -> list[str]:
        return [" / ".join(f"{rate:.{digits}f}" for rate in each) for each in row]

    rows = []
    for own_seed, panel in enumerate(panels, seed * len(panels)):
        rows.append([[*rates(panel, own_seed, settings)] for settings in CONTENDERS.values()])
        yield [panel.name, *cells(rows[-1], 0)]
    yield ["mean", *cells(np.mean(rows, axis=0), 1)]


def _power_row(panel: Panel, runs: int, seed: int) -> list[str]:
    cells = [
        f"{np.mean(found(panel, per_entity, runs, seed, **settings)):.2f}"
        for settings in (GROUPS, {})
        for per_entity in (True, False)
    ]
    return [panel.name, f"{len(panel.y):,}", f"{panel.entity.max() + 1:,}", *cells]


def _confirmation_rows(panels: Sequence[Panel], runs: int, seed: int) -> Iterator[list[str]]:
    for panel in panels:
        results = (confirmed(panel, runs, seed, **settings) for settings in CONTENDERS.values())
        yield [panel.name, *map(share, results)]


def main() -> None:
    parser = argument_parser(__doc__, runs=50)
    parser.add_argument("--columns", type=int, default=1_000, help="noise columns of each kind")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    args = parser.parse_args()
    if args.columns < BLOCK or args.columns % BLOCK:
        parser.error(f"--columns must be a multiple of {BLOCK}")
    in_time = [Panel.of(t) for t in (flights_by("dest"), flights_by("tailnum"), *r_panels())]
    panels = [each for panel in in_time for each in (panel, panel.by_entity())]
    for table, how, count in (
        ("alone", f"each alone at a bid of {FIRST_BID:.2g}", noise_alone),
        ("streamed", "streamed through one model", noise_streamed),
    ):
        if table in args.tables:
            print_table(
                f"Per-entity noise accepted per 1,000, {how}: {' / '.join(KINDS)}. Each figure is "
                f"from {args.columns:,} columns, or {FEW_COLUMNS} for algorithm 1 and for flags "
                "with no hint.",
                ["Panel", *CONTENDERS],
                _noise_rows(panels, count, args.columns, args.seed),
            )
    if "power" in args.tables:
        effects = (f"{ENTITY_EFFECT} per entity", f"{ROW_EFFECT} per row")
        print_table(
            "Power for an effect, in standard deviations of the target",
            ["Panel", "Rows", "Entities", *effects, *(f"{e}, no hint" for e in effects)],
            (_power_row(panel, args.runs, args.seed) for panel in panels),
        )
    if "confirmation" in args.tables:
        print_table(
            "Per-entity noise that was let in, and then confirmed on the same entities",
            ["Panel", *CONTENDERS],
            _confirmation_rows(in_time, max(1, args.runs // 5), args.seed),
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
