"""What a webhook is owed, on a log in memory."""

import random
from contextlib import suppress

import msgspec
import pytest

from stream_app.adapters.trigger_queue import TriggerQueue
from stream_app.runtime.ports import Bookmark, Outage, Outgoing, Place, TopicFacts
from stream_app.wire.events_out import Retrain, envelope
from stream_app.wire.parts import split_event
from stream_app.wire.webhooks import WebhookSettings
from tests.runtime.rig import Rig


def event(model, sequence, features=()):
    lists = {"features": list(features), "added": [], "removed": []}
    data = Retrain(model=model, sequence=sequence, version=sequence, reason="", **lists)
    return msgspec.json.encode(envelope(data, f"retrain/{model}/{sequence}", 0, model))


class Topic(Rig):
    """Each call fails with the chance `risk`. A commit may fail after it has been made."""

    def __init__(self, **webhook):
        super().__init__()
        webhooks = {"ci": WebhookSettings(**webhook)}
        self.settings = msgspec.structs.replace(self.settings, webhooks=webhooks)
        self.place, self.mark, self.id, self.lost = Place(self.topics.retrain, 0), None, "first", []
        self.risk, self.chance = 0, random.Random(0)

    def queue(self):
        self.now += 1
        return TriggerQueue(self.settings, self, "ci", 0, self.now, self.lost.append)

    def publish(self, *values):
        self.append([Outgoing(self.place, None, value) for value in values])

    def bookmark(self, place, group):
        self._risk()
        return self.mark

    def set_bookmark(self, place, group, mark):
        self._risk()
        self.mark = mark
        self._risk()

    def describe(self, topics):
        return {self.place.topic: TopicFacts(self.id, 1)}

    def read(self, place, start, end):
        for message in self.messages[place][start:end]:
            assert message.offset >= self.firsts.get(place, 0)
            self._risk(0.1)
            yield message

    def _risk(self, share=1):
        if self.chance.random() < self.risk * share:
            raise Outage("kafka", "away")


def drain(queue):
    taken = []
    while parcel := queue.peek():
        taken.append(f"{parcel.model}{parcel.sequence}")
        queue.pop()
    return taken


def test_a_new_webhook_gets_each_models_latest_and_all_later_ones_even_across_a_restart():
    topic = Topic()
    topic.publish(*map(event, "abacaca", [1, 1, 2, 1, 3, 2, 2]))
    queue = topic.queue()
    topic.publish(event("a", 4), event("a", 5))
    assert queue.peek().id == queue.peek().id == "retrain/b/1"
    assert drain(topic.queue()) == ["b1", "a3", "c2", "a4", "a5"]
    assert drain(topic.queue()) == []


def test_repeats_strangers_and_other_models_are_passed_over():
    topic = Topic(models=("a",))
    queue = topic.queue()
    topic.publish(event("a", 1), b"not ours", None, event("b", 1), event("a", 1), event("a", 2))
    assert drain(queue) == ["a1", "a2"]
    topic.publish(event("a", 2), event("a", 3), event("b", 2))
    assert drain(topic.queue()) == ["a3"]
    assert topic.mark.offset == 9


def test_an_operator_can_move_the_offset_either_way():
    topic = Topic()
    queue = topic.queue()
    topic.publish(event("a", 1), event("a", 2), event("a", 3))
    topic.mark = Bookmark(queue.peek().end, "")
    assert drain(queue) == ["a2", "a3"]
    topic.mark = Bookmark(0, "")
    assert drain(queue) == ["a1", "a2", "a3"]


@pytest.mark.parametrize("restart", [False, True])
def test_what_expires_or_goes_with_its_topic_is_counted_and_logged(restart, caplog):
    topic = Topic()
    queue = topic.queue()
    topic.publish(event("a", 1), event("a", 2), event("a", 3))
    assert queue.peek().sequence == 1
    topic.firsts[topic.place] = 2
    assert drain(queue := topic.queue() if restart else queue) == ["a3"]
    assert (sum(topic.lost), "has lost 2 messages" in caplog.text) == (2, True)
    topic.id, topic.firsts, topic.messages[topic.place] = "second", {}, []
    topic.publish(*(event("a", number) for number in range(4, 8)))
    assert drain(topic.queue() if restart else queue) == ["a4", "a5", "a6", "a7"]
    assert (sum(topic.lost), "recreated" in caplog.text) == (3, True)


@pytest.mark.parametrize("seed", range(5))
def test_nothing_is_lost_or_overtaken_under_outages_restarts_and_mingled_parts(seed):
    topic, chance = Topic(), random.Random(seed)
    events = [event("a", n, ["x" * 110_000] * 3 * (n % 4 == 0)) for n in range(1, 17)]
    queue, taken = topic.queue(), []
    assert queue.peek() is None
    # A writer that has lost its partition, and its successor, each send all of them.
    parts = [part for e in events for part in (split_event(e) if len(e) > 1000 else [e])]
    writers, topic.risk, topic.chance = [list(parts), list(parts)], 0.1, chance
    while any(writers) or len(set(taken)) < len(events):
        if writer := chance.choice(writers):
            topic.publish(writer.pop(0))
        with suppress(Outage):
            if parcel := queue.peek():
                taken.append(parcel.body)
                if chance.random() < 0.8:
                    queue.pop()
            else:
                assert any(writers) or len(set(taken)) == len(events)
        queue = topic.queue() if chance.random() < 0.2 else queue
    assert list(dict.fromkeys(taken)) == events
    assert sum(topic.lost) == 0
