"""The Faust application, set up so that none of its defaults can lose an event."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import faust
from faust.app.base import BootStrategy
from faust.auth import OAuthCredentials
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from stream_app.adapters.kafka_connection import ssl_context
from stream_app.adapters.kafka_greeting import AsyncTokenProvider
from stream_app.adapters.tokens import token_keeper
from stream_app.runtime.ports import Feed
from stream_app.settings import Settings
from stream_app.wire import limits
from stream_app.worker.feed import FaustFeed, FeedThread

log = logging.getLogger(__name__)

_DAY_SECONDS = 86_400


def die(cause: BaseException | str) -> NoReturn:
    """Stop at once. Faust's own crash can hang, and all that matters is committed already."""
    error = cause if isinstance(cause, BaseException) else None
    log.critical("The worker stops: %s", cause, exc_info=error)
    logging.shutdown()
    os._exit(1)


class _Consumer(driver.Consumer):
    app: "App"

    def _new_consumer_thread(self) -> FeedThread:
        return FeedThread(self, loop=self.loop, beacon=self.beacon)

    async def _drain_messages(self, fetcher: Any) -> None:
        assert isinstance(self._thread, FeedThread)
        try:
            await asyncio.to_thread(self.app.consume, FaustFeed(self._thread))
        except Exception as error:
            die(error)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        return {}

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's check is for streams, and would only warn that there are none."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _WithoutProducer(BootStrategy):
    """Writes go through KafkaLog, which confirms them in order."""

    enable_kafka_producer = False


class App(faust.App):
    """Joins the group, and then calls `consume` once, in a thread, until that returns."""

    BootStrategy = _WithoutProducer

    def __init__(
        self, settings: Settings, topics: Sequence[str], consume: Callable[[Feed], None]
    ) -> None:
        super().__init__(
            settings.topic_prefix,
            broker=[f"kafka://{broker}" for broker in settings.broker_list],
            broker_client_id="stream-app",
            broker_credentials=_credentials(settings),
            broker_session_timeout=settings.session_seconds,
            broker_heartbeat_interval=min(1.0, settings.session_seconds / 3),
            broker_request_timeout=max(30.0, settings.session_seconds),
            broker_rebalance_timeout=max(20.0, settings.session_seconds),
            # A stalled loop is for /healthz to report. Leaving the group would be for good.
            broker_max_poll_interval=_DAY_SECONDS,
            consumer_auto_offset_reset="none",
            consumer_max_fetch_size=4 * limits.MIB,
            consumer_metadata_max_age_ms=10_000,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.consume = consume
        # With standbys, Faust leaves a third worker idle on four partitions. Its setting for them
        # cannot be used, since 0 there switches to an assignor that is not sticky.
        self.assignor.replicas = 0
        # The conductor holds its topics weakly.
        self._subscription = self.topic(*topics, value_serializer="raw")
        self.topics.add(self._subscription)

    async def crash(self, reason: BaseException) -> None:
        die(reason)

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """There are no Faust tables, so nothing is written to disk."""


def _credentials(settings: Settings) -> Any:
    context = ssl_context(settings)
    if keeper := token_keeper(settings):
        tokens = AsyncTokenProvider(keeper, settings.sasl_extensions)
        return OAuthCredentials(oauth_cb=tokens, ssl_context=context)
    if settings.sasl_username:
        # A context given to the application instead would leave the connection in plain text.
        return faust.SASLCredentials(
            username=settings.sasl_username,
            password=settings.sasl_password,
            mechanism=settings.sasl_mechanism,
            ssl_context=context,
        )
    return None if context is None else faust.SSLCredentials(context)
