"""Dead letters: the model that each names, and their topic read a page at a time."""

import json

import pytest

from stream_app.engine.data.rows import to_rows
from stream_app.engine.errors import InputError
from stream_app.runtime.dead_letters import refusal
from stream_app.runtime.ports import Outgoing, Place, TopicFacts, event_messages
from stream_app.web.letters import DeadLetters
from stream_app.wire import arrow, limits
from stream_app.wire.journal import Origin
from stream_app.wire.sources import TopicMapping
from tests.runtime.rig import Rig, Stored
from tests.web.crowd import Crowd


class Topic(Crowd):
    """Three partitions of dead letters. Each letter's `offset` is its number."""

    limit = limits.LEAST_MESSAGE_BYTES
    written = reads = 0

    def describe(self, topics):
        return {topic: TopicFacts("id", 3) for topic in topics}

    def read(self, place, start, end):
        self.reads += end - start
        return super().read(place, start, end)

    def add(self, partition, original=b"{", copies=1):
        self.now += 1
        message = Stored(self.written, 0, None, original)
        letter = refusal(Origin("rows", "id", 0), message, "not_json", "Bad.", "m")
        self.append(event_messages(self, Place("dead", partition), b"", letter) * copies)
        self.written += 1


def numbers(page):
    return [each.offset for each in page.letters]


def subjects(rig):
    return [each.get("subject") for each in rig.events(rig.topics.dead_letters)]


def test_pages_have_each_letter_once_while_more_arrive():
    topic = Topic()
    letters = DeadLetters("dead", topic)
    for number in range(130):
        topic.add(number**2 % 7 % 3, b"{" * (700_000 if number % 40 == 9 else 1))
    page, found = letters.page(), []
    while page.next:
        assert len(page.letters) == 20
        found += numbers(page)
        topic.add(1)
        page = letters.page(page.next)
    assert found + numbers(page) == list(range(129, -1, -1))


def test_parts_resends_and_strangers_are_not_counted_as_letters():
    topic = Topic()
    topic.add(0, b"{" * 700_000)
    topic.add(1, copies=2)
    topic.append([Outgoing(Place("dead", 2), None, value) for value in (b"[]", None)])
    page, messages, count = DeadLetters("dead", topic).survey()
    assert (numbers(page), page.next, messages, count) == ([1, 0], None, 5 + 2 + 2, 2)


def test_a_long_topic_is_not_counted_and_its_newest_are_read_once():
    topic = Topic()
    letters = DeadLetters("dead", topic)
    for number in range(1200):
        topic.add(number % 3)
    assert letters.survey()[1:] == letters.survey()[1:] == (1200, None)
    assert topic.reads == 3 * 20


def test_a_page_gives_up_on_a_long_stretch_without_letters_and_says_where_to_go_on():
    topic = Topic()
    topic.add(0)
    topic.append([Outgoing(Place("dead", 0), None, b"junk")] * 1500)
    first = (letters := DeadLetters("dead", topic)).page()
    assert (first.letters, numbers(letters.page(first.next))) == ([], [0])


def test_a_cursor_outlives_retention_and_a_bad_one_is_refused():
    topic = Topic()
    for _ in range(50):
        topic.add(0)
    cursor = (letters := DeadLetters("dead", topic)).page().next
    topic.firsts[Place("dead", 0)] = 28
    assert numbers(letters.page(cursor)) == [29, 28]
    topic.firsts[Place("dead", 0)] = 40
    assert numbers(letters.page(cursor)) == []
    for bad in ("", "-1", "1..2", "9" * 5000):
        with pytest.raises(InputError, match="`before` must be"):
            letters.page(bad)


def test_a_letter_names_the_model_that_its_message_names():
    rig = Rig(family="poisson")
    block = arrow.write_observations({"model": "wide"}, to_rows([1.0] * 100, {}))
    rows = {"model": "rows", "y": []} | {"ids": [1]}, block[:-100], {"model": "late", "y": -1}
    rig.send(rig.topics.observations, *rows, b"{", {"model": 7}, {"model": "m" * 201, "y": 1})
    rig.send(rig.topics.candidates, {"model": "asked", "name": "x", "expression": "("})
    assert subjects(rig) == ["rows", "wide", None, None, None, "late", "asked"]


def test_a_letter_of_a_mapped_topic_names_its_model_if_only_one_refused_it():
    pairs = ("own", "a"), ("both", "b"), ("both", "c")
    rig = Rig([TopicMapping(topic=topic, model=name, target=name) for topic, name in pairs])
    rig.send("own", b"{")
    rig.send("both", b"{", json.dumps({"b": 1, "c": {"nested": 1}}).encode(), {"b": [], "c": []})
    assert subjects(rig) == ["a", None, "c", None]
