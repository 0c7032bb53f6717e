import math
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from stream_app import InputError
from stream_app.wire.envelopes import Contents
from stream_app.wire.observations import flatten
from stream_app.wire.sources import TopicMapping, TopicReader

FLIGHT = {"no": 17, "at": 1_700_000_000_000, "late": 4, "wind": {"speed": 3, "from": "N"}}


def row_of(record, key=None, **mapping):
    mapping = TopicMapping(topic="t", model="m", **mapping)
    return TopicReader([mapping], None).row(mapping, Contents(flatten(record, lists=True)), key)


@pytest.mark.parametrize(
    ("choice", "carried"),
    [
        ({"ignore": ("wind",)}, {"no", "at"}),
        ({"ignore": ("*.from", "at")}, {"no", "wind.speed"}),
        ({"features": ("wind",)}, {"wind.speed", "wind.from"}),
        ({"features": ()}, set()),
    ],
)
def test_patterns_choose_the_fields(choice, carried):
    assert set(row_of(FLIGHT, target="late", **choice).cells) == carried


def test_an_id_of_several_fields_or_the_key_cannot_collide():
    first = row_of({"a": "x|y"}, b"z", id=("a", "$key"))
    second = row_of({"a": "x"}, b"y|z", id=("a", "$key"))
    assert first.id != second.id
    assert math.isnan(first.y)


def test_avros_logical_types_become_numbers_or_text():
    record = {
        "id": UUID(int=1),
        "at": datetime(1970, 1, 2, tzinfo=UTC),
        "price": Decimal("1.25"),
        "day": date(1970, 1, 3),
        "clock": time(0, 2),
    }
    row = row_of(record, id="id", time="at")
    assert (row.id, row.time) == (str(UUID(int=1)), 86_400)
    assert row.cells == {"price": 1.25, "day": 2 * 86_400, "clock": 120}


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ({"id": "No"}, "no field 'No'; did you mean 'no'"),
        ({"target": "lat"}, "no field 'lat'; did you mean 'late'"),
        ({"id": "$key"}, "the id field '$key' is empty"),
    ],
)
def test_a_record_that_does_not_fit_says_why(mapping, cause):
    with pytest.raises(InputError) as raised:
        row_of(FLIGHT, **mapping)
    assert cause in str(raised.value)
