"""Reading one message as a worker does, and writing them as Kafka Connect does."""

import json
from base64 import b64encode

from stream_app.wire.sources import TopicMapping, TopicReader

CONNECT, DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."
SOURCE = {"version": "3.1.0.Final", "connector": "postgresql", "name": "shop", "ts_ms": 5}


def read(value, key=None, registry=None, **mapping):
    """Give the row, or the reason to skip the message. With no roles, the key is the id."""
    if not mapping.keys() & {"id", "target"}:
        mapping, key = mapping | {"id": "$key"}, key or b"k"
    mapping = TopicMapping(topic="t", model="m", **mapping)
    reader = TopicReader([mapping], registry)
    contents = reader.read(encoded(value))
    return contents if isinstance(contents, str) else reader.row(mapping, contents, encoded(key))


def encoded(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def base64(raw):
    return b64encode(raw).decode()


def struct(**fields):
    return {"type": "struct", "fields": [kind | {"field": name} for name, kind in fields.items()]}


def with_schema(payload, **fields):
    return {"schema": struct(**fields), "payload": payload}


def change(after, op="u", before=None, connector="postgresql", **more):
    source = SOURCE | {"connector": connector}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 6, **more}
