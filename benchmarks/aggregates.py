"""What ten aggregates over 100,000 keys add to the CPU time of a row, at several spans.

python -m benchmarks.aggregates

Rows are single JSON events, 10,000 to a fetch, a second apart. They go through the worker's own
intake, journal and commit, with Kafka and Redis in memory. Each model has ten selected features
and a full window of 200,000 rows. The plain one's features are fields, and each of the others'
also reads one aggregate.
"""

import json
import time
from collections.abc import Iterator

import numpy as np

from tests.runtime.rig import Rig

KEYS, WINDOW, FETCH, FETCHES = 100_000, 200_000, 10_000, 12
SPANS = {"1 minute": "1m", "1 hour": "1h", "1 day": "1d", "2 days": "2d"}
AGGREGATES = (
    "count(",
    "since(",
    "sum(amount, ",
    "mean(amount, ",
    "min(amount, ",
    "max(amount, ",
    "std(amount, ",
    "last(amount, ",
    "mean(x0, ",
    "mean(target(), ",
)


def block(number: int) -> dict:
    rng, rows = np.random.default_rng(number), range(number * FETCH, (number + 1) * FETCH)
    X = rng.normal(size=(len(AGGREGATES), FETCH))
    features = {f"x{n}": column.tolist() for n, column in enumerate(X)}
    features["amount"] = rng.lognormal(3, size=FETCH).round(2).tolist()
    features["user"] = [f"user-{n}" for n in rng.integers(KEYS, size=FETCH)]
    y = (X.sum(axis=0) + 2 * rng.normal(size=FETCH)).tolist()
    return {"ids": list(rows), "times": [1.6e9 + n for n in rows], "y": y, "features": features}


def single_rows(whole: dict) -> Iterator[bytes]:
    for at, (row_id, moment, y) in enumerate(
        zip(whole["ids"], whole["times"], whole["y"], strict=True)
    ):
        features = {name: values[at] for name, values in whole["features"].items()}
        event = {"model": "m", "id": row_id, "time": moment, "y": y, "features": features}
        yield json.dumps(event).encode()


def prepared(span: str | None) -> Rig:
    rig = Rig(window=WINDOW, label_delay=1, max_cells=100_000_000, test="paper")
    for number in range(WINDOW // FETCH):
        rig.observe(**block(number))
    for n, start in enumerate(AGGREGATES):
        formula = f'x{n} + 0 * missing({start}by=user, over="{span}"))'
        (answer,) = (
            rig.propose(name=f"x{n}")
            if span is None
            else rig.propose(name=f"f{n}", expression=formula)
        )
        if answer["status"] != "accepted":
            raise SystemExit(f"{formula}: {answer['reason']}")
    return rig


def main() -> None:
    rigs = {"no aggregates": prepared(None)} | {name: prepared(s) for name, s in SPANS.items()}
    seconds = dict.fromkeys(rigs, 0.0)
    for number in range(WINDOW // FETCH, WINDOW // FETCH + FETCHES + 1):
        messages = list(single_rows(block(number)))
        for name, rig in rigs.items():
            start = time.process_time()
            rig.send(rig.topics.observations, *messages)
            # The first fetch makes the step functions of the window's facts, once.
            seconds[name] += (time.process_time() - start) * (number > WINDOW // FETCH)
    print("| Span | µs a row | Ratio to a plain row |\n|---|---|---|")
    for name, each in seconds.items():
        ratio = each / seconds["no aggregates"]
        print(f"| {name} | {1e6 * each / (FETCH * FETCHES):.1f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
