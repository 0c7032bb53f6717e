"""Write the JSON Schemas and the AsyncAPI file from the code's own types.

Run it as `python schemas/generate.py`. A test fails when the files are out of date.
"""

import json
from pathlib import Path

import msgspec

from stream_app.wire import events_in, events_out

TOPICS = {
    "observations": ("receive", [events_in.ObservationRow, events_in.ObservationBlock]),
    "candidates": ("receive", [events_in.Candidate, events_in.CandidateBlock]),
    "control": ("receive", [events_in.Control]),
    "decisions": ("send", [events_out.CloudEvent[events_out.Decision]]),
    "retrain": ("send", [events_out.CloudEvent[events_out.Retrain]]),
    "dead-letters": ("send", [events_out.CloudEvent[events_out.DeadLetter]]),
}
CONTENT_TYPES = {"receive": "application/json", "send": "application/cloudevents+json"}


def json_schema(topic):
    choices, definitions = msgspec.json.schema_components(
        TOPICS[topic][1], ref_template="#/definitions/{name}"
    )
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"stream-app.{topic}",
        "anyOf": list(choices),
        "definitions": in_draft_7(definitions),
    }


def in_draft_7(value):
    """msgspec describes a tuple in the words of a later draft."""
    if isinstance(value, list):
        return list(map(in_draft_7, value))
    if not isinstance(value, dict):
        return value
    renamed = {"prefixItems": "items", "items": "additionalItems"} if "prefixItems" in value else {}
    return {renamed.get(key, key): in_draft_7(each) for key, each in value.items()}


def async_api():
    channels, operations = {}, {}
    for topic, (action, _) in TOPICS.items():
        payload = {
            "schemaFormat": "application/schema+json;version=draft-07",
            "schema": {"$ref": f"./{topic}.schema.json"},
        }
        channels[topic] = {
            "address": f"{{prefix}}.{topic}",
            "parameters": {"prefix": {"default": "stream-app"}},
            "messages": {topic: {"contentType": CONTENT_TYPES[action], "payload": payload}},
        }
        operations[f"{action}-{topic}"] = {
            "action": action,
            "channel": {"$ref": f"#/channels/{topic}"},
        }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "stream-app",
            "version": "1",
            "description": "Live feature selection. Output arrives at least once, with stable ids.",
        },
        "servers": {"local": {"host": "127.0.0.1:9092", "protocol": "kafka"}},
        "channels": channels,
        "operations": operations,
    }


def files():
    documents = {f"{topic}.schema.json": json_schema(topic) for topic in TOPICS}
    documents["asyncapi.json"] = async_api()
    return {name: json.dumps(document, indent=2) + "\n" for name, document in documents.items()}


if __name__ == "__main__":
    for name, text in files().items():
        (Path(__file__).parent / name).write_text(text)
