"""confluent-kafka's own serializers, with a registry on loopback."""

import json

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from stream_app.adapters.registry import SchemaRegistry

_CONTEXT = SerializationContext("t", MessageField.VALUE)


class Writers:
    def __init__(self, server):
        self.server, self.client = server, SchemaRegistryClient({"url": server.url})
        self.reader = SchemaRegistry(server.url)

    def avro(self, schema):
        serialize = AvroSerializer(self.client, json.dumps(schema))
        return lambda value: serialize(value, _CONTEXT)

    def json_schema(self, schema):
        text = json.dumps({"title": "row", **schema}) if isinstance(schema, dict) else schema
        serialize = JSONSerializer(text, self.client)
        return lambda value: serialize(value, _CONTEXT)

    def protobuf(self, kind):
        serialize = ProtobufSerializer(kind, self.client)
        return lambda value: serialize(kind(**value), _CONTEXT)


def avro_record(name, /, **kinds):
    fields = [{"name": field, "type": kind} for field, kind in kinds.items()]
    return {"type": "record", "name": name, "fields": fields}


def proto_message(name, *fields, more=""):
    """Each field is "NAME TYPE", and perhaps more of its descriptor as text."""
    parts = []
    for number, field in enumerate(fields, 1):
        field_name, kind, *rest = field.split(maxsplit=2)
        kind = (
            f"type: TYPE_{kind.upper()}"
            if kind.isalnum() and kind.islower()
            else f"type_name: '{kind}'"
        )
        parts.append(f"field {{ name: '{field_name}' number: {number} {kind} {''.join(rest)} }}")
    return f"{{ name: '{name}' {' '.join(parts)} {more} }}"


def proto_file(name, *messages, imports=(), syntax="proto3"):
    """Define the types, as generated code would, and give a function from a name to its class."""
    parts = [f"name: '{name}.proto' package: '{name}' syntax: '{syntax}'"]
    parts += [f"dependency: '{each}.proto'" for each in imports]
    parts += [f"message_type {each}" for each in messages]
    file = text_format.Parse(" ".join(parts), descriptor_pb2.FileDescriptorProto())
    pool = descriptor_pool.Default()
    pool.AddSerializedFile(file.SerializeToString())
    return lambda kind: message_factory.GetMessageClass(
        pool.FindMessageTypeByName(f"{name}.{kind}")
    )


_FLAT = proto_file(
    "flat",
    proto_message("Row", "a double", "z double", "y double"),
    proto_message("Key", "no int64"),
)
ROW_SCHEMAS = {
    "avro": avro_record("row", a="double", z="double", y="double"),
    "json_schema": {"type": "object", "properties": {"a": {"type": "number"}}},
    "protobuf": _FLAT("Row"),
}
KEY_SCHEMAS = {
    "avro": avro_record("key", no="long"),
    "json_schema": {"type": "object", "properties": {"no": {"type": "integer"}}},
    "protobuf": _FLAT("Key"),
}
