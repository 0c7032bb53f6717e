"""Before a worker consumes: check the deployment, wait for what is away, and create the topics."""

import asyncio
import logging
from collections.abc import Callable, Iterable

from stream_app.adapters.checks import Diagnosis, diagnose
from stream_app.adapters.denied import Denied
from stream_app.adapters.findings import CheckResult
from stream_app.adapters.kafka_admin import create_topics
from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings

log = logging.getLogger(__name__)

_JOINING = "joining the consumer group"
_RETRY_SECONDS = 1
# A rebalance can take 20 s, so a join is not suspect before then.
_JOIN_SECONDS = 30


class Startup:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.waiting_for = "starting"
        """For /readyz."""

    async def prepare(self) -> None:
        """Return once the worker can join its group. Raise InputError for what cannot work."""
        while away := (diagnosis := await self._check()).at("unreachable"):
            self._wait_for(_listed(away))
            await asyncio.sleep(_RETRY_SECONDS)
        for result in diagnosis.at("warning"):
            log.warning("%s", _listed([result]))
        self.waiting_for = _JOINING

    async def watch_joining(self, joined: Callable[[], bool]) -> None:
        """Check again now and then. Faust would wait in silence for a group that refuses it."""
        await asyncio.sleep(_JOIN_SECONDS)
        while not joined():
            away = (await self._check()).at("unreachable")
            if not joined():
                self._wait_for(_listed(away) or "the consumer group to give this worker its share")
            await asyncio.sleep(_JOIN_SECONDS)

    async def _check(self) -> Diagnosis:
        diagnosis = await asyncio.to_thread(self._diagnose)
        if errors := diagnosis.at("error"):
            raise InputError(_listed(errors))
        return diagnosis

    def _diagnose(self) -> Diagnosis:
        diagnosis = diagnose(self._settings, "worker")
        # Only now, so that a mistake in `partitions` leaves no topics of that size behind.
        if not (diagnosis.can_work and diagnosis.creatable):
            return diagnosis
        try:
            create_topics(self._settings, diagnosis.creatable)
        except Denied:
            raise
        except Outage as error:
            return Diagnosis([CheckResult("unreachable", "Kafka's topics", str(error))], [])
        return diagnose(self._settings, "worker")

    def _wait_for(self, what: str) -> None:
        if what != self.waiting_for:
            log.warning("Waiting for %s", what)
        self.waiting_for = what


def _listed(results: Iterable[CheckResult]) -> str:
    return ". ".join(f"{each.subject}: {each.message.rstrip('.')}" for each in results)
