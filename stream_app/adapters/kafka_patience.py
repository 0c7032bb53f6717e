"""Waiting out the loss of one broker, for callers who have nothing else to do meanwhile."""

import time
from collections.abc import Callable
from typing import TypeVar

from kafka import errors

from stream_app.adapters.kafka_connection import is_away
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings

_T = TypeVar("_T")

# By default Kafka takes 9 to 18 s to notice a dead broker, and a request to a hung one takes 10.
FAILOVER_SECONDS = 45
_RETRY_SECONDS = 0.2


def outlast_failover(settings: Settings, attempt: Callable[[], _T]) -> _T:
    """Repeat what is safe to repeat, for as long as another broker may take over."""
    deadline = time.monotonic() + FAILOVER_SECONDS
    while True:
        try:
            return attempt()
        except Outage as error:
            if time.monotonic() > deadline or not _may_pass(error, settings):
                raise
        time.sleep(_RETRY_SECONDS)


def _may_pass(outage: Outage, settings: Settings) -> bool:
    cause = outage.__cause__
    # A first connection goes to one address at random, and a hung one uses up its time.
    if "Unable to bootstrap" in str(cause) and len(settings.broker_list) == 1:
        return False
    return is_away(outage) and not isinstance(cause, errors.UnknownTopicOrPartitionError)
