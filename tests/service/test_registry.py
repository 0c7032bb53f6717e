"""The Avro reader against a registry that fails in each way, at each depth of references."""

import struct
import threading
from itertools import product

import pytest

from stream_app.adapters import registry as adapter
from stream_app.adapters.registry import SchemaRegistry
from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Outage
from tests.service.harness import eventually
from tests.service.registry import FAULTS, Registry

ROW = {"place": {"point": {"x": 1.5}}}


def record(name, **kinds):
    fields = [{"name": field, "type": kind} for field, kind in kinds.items()]
    return {"type": "record", "name": name, "fields": fields}


def message(schema_id, value=1.5):
    return struct.pack(">bI", 0, schema_id) + struct.pack("<d", value)


def avro_reader(url, **options):
    read = SchemaRegistry(url, **options)
    return lambda value: read(value, "avro").value


def outcome(read, value):
    """Give the record, or None after an outage."""
    try:
        return read(value)
    except Outage:
        return None


@pytest.fixture
def registry():
    """Schema 3 refers to 2, which refers to 1."""
    with Registry() as running:
        running.add("point", record("point", x="double"))
        running.add("place", record("place", point="point"), ["point"])
        running.add("row", record("row", place="place"), ["place"])
        yield running


@pytest.mark.parametrize(
    ("fault", "path"),
    [*product(FAULTS, ["/schemas/ids/3", "/subjects/point"]), ("503", "/subjects/place")],
)
def test_any_fault_of_any_request_is_an_outage_that_passes(registry, fault, path, monkeypatch):
    monkeypatch.setattr(adapter, "_TIMEOUT_SECONDS", 0.2)
    read = avro_reader(registry.url.replace("//", "//user:secret@"))
    registry.fault, registry.faulty_path = fault, path
    with pytest.raises(Outage, match="registry: schema 3: ") as caught:
        read(message(3))
    assert fault in str(caught.value) or not fault.isdigit()
    assert "secret" not in str(caught.value)
    eventually(lambda: outcome(read, message(3)) or registry.refused > 1)
    registry.fault = None
    assert eventually(lambda: outcome(read, message(3))) == ROW


def test_a_reference_that_the_registry_lacks_is_no_fault_of_the_message(registry):
    del registry.subjects["point"]
    with pytest.raises(Outage, match="HTTP 404, for it or a schema that it refers to"):
        avro_reader(registry.url)(message(3))


def test_a_hanging_registry_is_waited_for_once_and_known_schemas_need_none(registry, monkeypatch):
    monkeypatch.setattr(adapter, "_TIMEOUT_SECONDS", 3600)
    read, waits, wait = avro_reader(registry.url, patience=0.0625), [], threading.Event.wait
    assert eventually(lambda: outcome(read, message(1))) == {"x": 1.5}

    def counted(event, timeout=None):
        waits.append(timeout)
        return wait(event, timeout)

    monkeypatch.setattr(threading.Event, "wait", counted)
    registry.fault = "hang"
    for _ in range(20):
        with pytest.raises(Outage, match="no answer yet"):
            read(message(3))
        assert read(message(1)) == {"x": 1.5}
    assert eventually(lambda: registry.refused) == 1

    registry.fault = None
    registry.released.set()
    assert eventually(lambda: outcome(read, message(3))) == ROW
    assert list(filter(None, waits)) == [0.0625]


def test_a_look_up_that_never_ends_is_replaced(registry, monkeypatch):
    monkeypatch.setattr(adapter, "_TIMEOUT_SECONDS", 3600)
    read, registry.fault = avro_reader(registry.url, patience=0), "hang"
    eventually(lambda: outcome(read, message(3)) or registry.refused)
    registry.fault = None
    monkeypatch.setattr(adapter, "_ABANDON_SECONDS", 0.5)
    assert eventually(lambda: outcome(read, message(3))) == ROW


def test_only_a_message_that_is_at_fault_is_refused(registry, monkeypatch):
    read = avro_reader(registry.url)
    other = registry.add("other", {"type": "object"}, schemaType="JSON")
    causes = {
        message(other): "schema 4 is JSON",
        message(5): "has no schema 5",
        message(3)[:-1]: "not Avro for its schema",
    }
    for value, cause in causes.items():
        with pytest.raises(InputError, match=cause) as caught:
            read(value)
        assert caught.value.code == "not_avro"

    monkeypatch.setattr(adapter, "_REFUSAL_SECONDS", 0)
    assert read(message(registry.add("late", record("late", y="double")))) == {"y": 1.5}
