"""What a table of entities adds to the CPU time of a row, and what its proposal and updates take.

python -m benchmarks.tables

Rows are those of `benchmarks.aggregates`, through the worker's own intake, journal and commit, with
Kafka and Redis in memory. Each model has ten selected features. In the plain one, rows carry them.
In the others they come from a table of 100,000 users, which has one version of each, or five.
"""

import time
from collections.abc import Callable

import numpy as np

from benchmarks.aggregates import FETCH, KEYS, single_rows
from stream_app.client import proposing
from tests.runtime.rig import ROOM, Rig

WINDOW, FETCHES, START = 50_000, 8, 1.6e9
VALUES = np.random.default_rng(0).normal(size=(10, KEYS))
NAMES = [f"x{n}" for n in range(len(VALUES))]
VERSIONS = {"fields that rows carry": 0, "a table": 1, "a table with five versions": 5}


def block(number: int, carried: bool) -> dict:
    rng, rows = np.random.default_rng(number), range(number * FETCH, (number + 1) * FETCH)
    users = rng.integers(KEYS, size=FETCH)
    features = dict(zip(NAMES, VALUES[:, users].tolist(), strict=True)) if carried else {}
    features["user"] = [f"user-{n}" for n in users]
    y = (VALUES[:, users].sum(axis=0) + 2 * rng.normal(size=FETCH)).tolist()
    return {"ids": list(rows), "times": [START + n for n in rows], "y": y, "features": features}


def table_messages(versions: int, users: range) -> list[bytes]:
    table = {name: np.tile(each[users], versions) for name, each in zip(NAMES, VALUES, strict=True)}
    table["user"] = np.array([f"user-{n}" for n in users] * versions, dtype=object)
    table["since"] = START - 1 + 20_000 * np.repeat(np.arange(versions), len(users))
    header, as_of = proposing.header("m", None, None, False), "since" if versions > 1 else None
    events = proposing.table(header, table, NAMES, None, "user", as_of)
    return [message for event in events(ROOM) for message in event.messages]


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def main() -> None:
    rigs, costs = {name: Rig(window=WINDOW) for name in VERSIONS}, {}
    for name, rig in rigs.items():
        versions, topic = VERSIONS[name], rig.topics.candidates
        for number in range(WINDOW // FETCH):
            rig.observe(**block(number, not versions))
        if versions:
            sent = (table_messages(versions, range(count)) for count in (KEYS, 100))
            costs[name] = [f"{seconds_of(rig.send, topic, *each):.2f}" for each in sent]
        else:
            rig.propose(names=NAMES)
        if len(rig.view["selected"]) != len(NAMES):
            raise SystemExit(f"{name}: {rig.decisions[-1]}")
    seconds = dict.fromkeys(rigs, 0.0)
    for number in range(WINDOW // FETCH, WINDOW // FETCH + FETCHES):
        for name, rig in rigs.items():
            messages = single_rows(block(number, not VERSIONS[name]))
            seconds[name] += seconds_of(rig.send, rig.topics.observations, *messages)
    print("| Ten features from | µs a row | Ratio | Proposal, s | Update of 100 keys, s |")
    print("|---|---|---|---|---|")
    for name, each in seconds.items():
        ratio, rest = each / seconds["fields that rows carry"], " | ".join(costs.get(name, "  "))
        print(f"| {name} | {1e6 * each / (FETCH * FETCHES):.1f} | {ratio:.2f} | {rest} |")


if __name__ == "__main__":
    main()
