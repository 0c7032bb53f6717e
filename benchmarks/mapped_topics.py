"""The CPU time that turns one message of a mapped topic into a row, in each format.

python -m benchmarks.mapped_topics

A row has an id, a time, a label, 16 numbers and 4 categories. The baseline is the same row as one
of the service's own events.
"""

import json
from functools import partial

import numpy as np

from benchmarks.timing import best_seconds
from stream_app.wire.parse import parse_observation
from stream_app.wire.sources import TopicMapping, TopicReader
from tests.service.registry import Registry
from tests.topics.reading import DEBEZIUM, change, encoded, struct, with_schema
from tests.topics.writers import Writers, avro_record, proto_file, proto_message

ROWS, RUNS = 2000, 15
KINDS = {"no": "int64", "at": "int64", "y": "double"}
KINDS |= {f"x{n}": "double" for n in range(16)} | {f"c{n}": "string" for n in range(4)}


def make_rows() -> list[dict]:
    rng = np.random.default_rng(0)
    draw = {"double": lambda: float(rng.normal()), "string": lambda: f"level {rng.integers(9)}"}
    return [
        {"no": no, "at": 1_700_000_000_000 + no}
        | {name: draw[kind]() for name, kind in KINDS.items() if kind in draw}
        for no in range(ROWS)
    ]


def own_event(row: dict) -> bytes:
    features = {name: value for name, value in row.items() if name[0] in "xc"}
    return encoded(
        {"model": "m", "id": row["no"], "time": row["at"], "y": row["y"], "features": features}
    )


def ways(writers: Writers) -> dict:
    """Give each way's format, and its writer."""
    kinds = {name: {"type": kind, "optional": True} for name, kind in KINDS.items()}
    table = struct(**kinds | {"at": {"type": "int64", "name": DEBEZIUM + "Timestamp"}})
    avro = avro_record("row", **{n: kind.replace("int64", "long") for n, kind in KINDS.items()})
    proto = proto_file("timed", proto_message("Row", *map(" ".join, KINDS.items())))("Row")
    return {
        "JSON": ("json", dict),
        "Debezium, JSON with a schema": (
            "json",
            lambda row: with_schema(change(row), before=table, after=table),
        ),
        "Debezium for MongoDB": ("json", lambda row: change(json.dumps(row), connector="mongodb")),
        "Avro": ("avro", writers.avro(avro)),
        "JSON Schema": ("json_schema", writers.json_schema({"type": "object"})),
        "Protobuf": ("protobuf", writers.protobuf(proto)),
    }


def read_mapped(reader: TopicReader, messages: list[bytes]) -> list:
    return [reader.row(reader.mappings[0], reader.read(each), None) for each in messages]


def main() -> None:
    rows = make_rows()
    events = list(map(own_event, rows))
    contenders = {"The service's own event": lambda: [parse_observation(e)[1] for e in events]}
    with Registry() as server:
        writers = Writers(server)
        for name, (format, write) in ways(writers).items():
            roles = {"id": "no", "time": "at", "target": "y"}
            mapping = TopicMapping(topic="t", model="m", format=format, **roles)
            messages = [encoded(write(row)) for row in rows]
            contenders[name] = partial(
                read_mapped, TopicReader([mapping], writers.reader), messages
            )
        last = [contender()[-1] for contender in contenders.values()]
        assert all(
            (row.id, row.y, row.cells) == (last[0].id, last[0].y, last[0].cells) for row in last
        )
        seconds = best_seconds(list(contenders.values()), RUNS)
    print("| Message | µs for a row | Ratio |\n|---|---|---|")
    for name, each in zip(contenders, seconds, strict=True):
        print(f"| {name} | {each / ROWS * 1e6:.1f} | {each / seconds[0]:.2f} |")


if __name__ == "__main__":
    main()
