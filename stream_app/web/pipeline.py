"""Lag and dead letters of the whole service, read from Kafka so that any worker can answer."""

import asyncio
import time
from collections.abc import Sequence

from msgspec import Struct

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.runtime.ports import Obstacle, Outage, Place
from stream_app.settings import Settings
from stream_app.web.letters import DeadLetters, Letter

_FRESH_SECONDS = 3.0


class TopicLag(Struct, frozen=True):
    topic: str
    lag: list[int] | None
    """Messages not yet confirmed, by partition. None if the topic is missing or out of reach."""
    problem: str | None = None
    """Why the topic cannot be read."""


class PipelineView(Struct, frozen=True):
    topics: list[TopicLag]
    dead_letter_topic: str
    dead_letters: int
    """How many messages that topic holds."""
    recent_dead_letters: list[Letter]
    dead_letter_problem: str | None = None
    dead_letter_count: int | None = None
    """How many letters those are, if they are few enough to count. A large one takes several."""
    older_dead_letters: str | None = None
    """Where the page after the recent ones begins."""


class Pipeline:
    """`log` must be its own. Kafka is asked only on demand, and by one thread at a time."""

    def __init__(self, settings: Settings, log: KafkaLog) -> None:
        own = settings.own_topics
        mapped = dict.fromkeys(mapping.topic for mapping in settings.topics)
        self._topics = [own.observations, own.candidates, own.control, *mapped, own.journal]
        self._dead_letters, self._log = own.dead_letters, log
        self._survey: asyncio.Task[PipelineView] | None = None
        self._surveyed = 0.0
        self.letters = DeadLetters(own.dead_letters, log)

    async def view(self, obstacles: Sequence[Obstacle] = ()) -> PipelineView:
        """Requests share one survey, and its answer or its Outage, while that is fresh."""
        stale = time.monotonic() - self._surveyed > _FRESH_SECONDS
        if self._survey is None or (self._survey.done() and stale):
            self._survey = asyncio.create_task(asyncio.to_thread(self._take_survey, obstacles))
        return await asyncio.shield(self._survey)

    def _take_survey(self, obstacles: Sequence[Obstacle]) -> PipelineView:
        try:
            self._check_kafka()
            known = {each.topic: each for each in obstacles}
            topics = [self._topic(topic, known.get(topic)) for topic in self._topics]
            try:
                page, messages, count = self.letters.survey()
            except Outage as error:
                self._check_kafka()
                return PipelineView(topics, self._dead_letters, 0, [], str(error))
            recent = page.letters[::-1]
            return PipelineView(
                topics, self._dead_letters, messages, recent, None, count, page.next
            )
        finally:
            self._surveyed = time.monotonic()

    def _check_kafka(self) -> None:
        """Raise Outage if the trouble is not one topic's: without the journal, nothing runs."""
        self._log.describe(self._topics[-1:])

    def _topic(self, topic: str, obstacle: Obstacle | None) -> TopicLag:
        """A request that is known to fail is not made, since it would cost the open connections."""
        problem = obstacle.message if obstacle else None
        if obstacle and obstacle.cause in ("no_describe", "no_leader"):
            return TopicLag(topic, None, problem)
        try:
            if (found := self._log.describe([topic]).get(topic)) is None:
                return TopicLag(topic, None, f"the topic {topic} does not exist")
            places = (Place(topic, number) for number in range(found.partitions))
            return TopicLag(topic, [self._lag(place, found.id) for place in places], problem)
        except Outage as error:
            self._check_kafka()
            return TopicLag(topic, None, problem or str(error))

    def _lag(self, place: Place, topic_id: str) -> int:
        first, end = self._log.bounds(place)
        mark = self._log.bookmark(place) if first < end else None
        if mark is not None and mark.topic_id in ("", topic_id):
            first = max(first, mark.offset)
        return max(0, end - first)
