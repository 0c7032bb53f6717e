"""What it costs that nothing depends on how single rows were cut into runs.

python -m benchmarks.runs

A model applies journal records of single rows, once under algorithm 2, and once with its switch
`ignores_runs` off, so that each run is one step. Reading the messages and saving are left out.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.simulation import argument_parser, print_table
from stream_app.engine.algorithms import ALGORITHMS
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Place
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.wire import stored
from stream_app.wire.journal import Record
from tests.runtime.rig import Rig

FIELDS, FIRST_ROWS, DELAY = 10, 2_000, 200
_Event = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    candidates: tuple[_Event, ...] = ()
    halves: Callable[[list[_Event]], list[_Event]] = list


def _late(rows: list[_Event]) -> list[_Event]:
    labels = [{"id": row["id"], "y": row.pop("y")} for row in rows]
    pairs = zip(rows[DELAY:], labels, strict=False)
    return [*rows[:DELAY], *(each for pair in pairs for each in pair)][: len(rows)]


def _unlabelled(rows: list[_Event]) -> list[_Event]:
    return [{key: value for key, value in row.items() if key != "y"} for row in rows]


_NEVER = tuple({"name": f"never{index}"} for index in range(100))
_FAR = tuple(
    {"name": f"far{index}", "ids": [f"far{row}" for row in range(1_000)], "values": [1] * 1_000}
    for index in range(10)
)
_AGGREGATE = {"name": "past", "expression": 'f3 + fill(mean(f4, by=user, over="1h"), 0) / 100'}
_SHORT = {"window": 500, "weight": "w"}
CASES = (
    Case("nothing pending"),
    Case("100 candidates for fields that never come", candidates=_NEVER),
    Case("10 backfills for ids that never come", candidates=_FAR),
    Case("a field with 1% gaps that must fill the window", {"window": 500}, ({"name": "gappy"},)),
    Case("a candidate 5 usable rows short, for ever", _SHORT, ({"name": "f9"},)),
    Case("labels 200 rows late", halves=_late),
    Case("late labels, and all 110 candidates", candidates=_NEVER + _FAR, halves=_late),
    Case("no labels, at `max_waiting`", {"max_waiting": 1_000}, halves=_unlabelled),
    Case("a holdout", {"holdout": 0.2}),
    Case("`revisit`", {"revisit": True}),
    Case("a window cut by `max_cells`", {"max_cells": 100_000}),
    Case("an aggregate", candidates=(_AGGREGATE,)),
)


def _rows(start: int, count: int, rng: np.random.Generator) -> list[_Event]:
    values = rng.normal(size=(count, FIELDS))
    y = values[:, :4].sum(axis=1) + rng.normal(size=count)
    rows = []
    for at, (label, cells) in enumerate(zip(y.tolist(), values.tolist(), strict=True), start):
        features = {f"f{index}": cell for index, cell in enumerate(cells)}
        features |= {
            "user": at % 97,
            "w": min(at % 100, 1),
            "gappy": cells[-1] if at % 100 else None,
        }
        rows.append({"id": at, "time": 1.6e9 + at, "y": label, "features": features})
    return rows


def journal(case: Case, rows: int, run: int, seed: int) -> tuple[list[Record], list[Record]]:
    """Give the records that propose three features and make the proposals, and then the rows'."""
    rig, rng = Rig(**case.settings), np.random.default_rng(seed)
    records = rig.messages[Place(rig.topics.journal, 0)]

    def send(events: list[_Event], size: int) -> None:
        for start in range(0, len(events), size):
            some = events[start : start + size]
            rig.send(rig.topics.observations, *({"model": "m", **each} for each in some))

    send(_rows(0, FIRST_ROWS, rng), FIRST_ROWS)
    for candidate in ({"names": ["f0", "f1", "f2"]}, *case.candidates):
        rig.propose(**candidate)
    count = len(records)
    send(case.halves(_rows(FIRST_ROWS, rows, rng)), run)
    loaded = [stored.load(each.value, Record, "a record") for each in records]
    return loaded[:count], loaded[count:]


def seconds(first: list[Record], timed: list[Record], *, cut: bool) -> float:
    with patch.dict(ALGORITHMS, {2: ALGORITHMS[2]._replace(ignores_runs=cut)}):
        model = ServedModel("m", MemoryStore(), 0, Outbox())
        assert first[0].settings is not None
        model.start(first[0].settings, "birth", None)
        for records in (first, timed):
            start = time.process_time()
            for index, record in enumerate(records):
                model.apply(record, 1.7e9 + index * (records is timed), "birth", _no_export)
        return time.process_time() - start


def _no_export(_: object) -> Any:
    raise AssertionError("no record is an import")


def _cells(case: Case, runs: int, seed: int) -> Iterator[str]:
    yield case.name
    for rows, run in ((20_000, 10_000), (4_000, 8)):
        records = journal(case, rows, run, seed)
        times = [[seconds(*records, cut=cut) for cut in (True, False)] for _ in range(runs)]
        cut, whole = np.min(times, axis=0)
        yield from (f"{1e6 * cut / rows:.1f}", f"{cut / whole:.2f}")


def main() -> None:
    parser = argument_parser(__doc__, runs=3)
    parser.add_argument("--only", default="", help="the cases whose name has this text")
    args = parser.parse_args()
    print_table(
        "CPU µs a message, and the ratio to taking each run in one step",
        ["The model has", "Backlog", "Ratio", "Runs of 8", "Ratio"],
        (list(_cells(each, args.runs, args.seed)) for each in CASES if args.only in each.name),
    )


if __name__ == "__main__":
    main()
