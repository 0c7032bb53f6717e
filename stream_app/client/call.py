"""One call of a client: its time limit, and what has become of its event.

Kafka's library cannot bound a connection, a name lookup and a send by one deadline. So the work is
done in a thread of its own, which the caller stops waiting for. A lock settles which came first,
the first send or the caller's giving up, so an event reported as not sent is never sent later.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from stream_app.adapters.kafka_connection import is_away
from stream_app.adapters.kafka_patience import FAILOVER_SECONDS
from stream_app.client.errors import ClientError, NoAnswer, SendFailed
from stream_app.engine.errors import quoted
from stream_app.runtime.ports import Outage

_RETRY_SECONDS = 0.5

_UNSENT = "Nothing was sent, so it is safe to call again."
_SAME_ID = (
    "The event may have been applied, or may yet be. It counts once if sent again with id={}."
)
_SAME_ROWS = (
    "The rows may have been applied, or may yet be. They have ids, so it is safe to send them "
    "again: a row that the model still holds is only updated."
)
_UNNAMED_ROWS = (
    "The rows may have been applied, or may yet be. Those with no id would count twice if sent "
    "again; give rows `ids` to make a retry safe."
)


class ClientCall:
    def __init__(self, model: str, timeout: float | None, event_id: str | None = None) -> None:
        """Rows have no `event_id`."""
        self.model, self._timeout, self._event_id = model, timeout, event_id
        # No time at all would send nothing, so it means to send and not to wait for the answer.
        self._deadline = time.monotonic() + (timeout if timeout and timeout > 0 else math.inf)
        self._lock = threading.Lock()
        self._over = self._sent = False
        self.confirmed = False
        """Whether Kafka has all of the event."""
        self.repeatable = True
        """Whether the event counts once if it is sent twice, which rows with no id do not."""

    @property
    def left(self) -> float:
        """The seconds that remain for the work."""
        hasty = self.confirmed and self._timeout is not None and self._timeout <= 0
        return 0 if self._over or hasty else max(0, self._deadline - time.monotonic())

    def run(self, work: Callable[[], None], failure: type[ClientError] = SendFailed) -> None:
        """Do the work until it ends or the time does. Raise unless Kafka confirmed the event."""
        outcome: Future[None] = Future()

        def settle() -> None:
            try:
                self._persist(work)
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=settle, name="stream-app-call", daemon=True).start()
        try:
            left = self._deadline - time.monotonic()
            wait([outcome], left if left < threading.TIMEOUT_MAX else None)
        finally:
            with self._lock:
                self._over = True
        try:
            if outcome.done():
                outcome.result()
        except Outage as error:
            raise self._error(ClientError if self.confirmed else failure, str(error)) from error
        if not self.confirmed:
            raise self._error(failure, f"Kafka did not answer in {self._timeout:g} s")

    def may_send(self, waited: float) -> bool:
        """Tell whether to send, or to go on with a message that is unconfirmed after `waited`."""
        with self._lock:
            going = self.left > 0 and (self._timeout is None or waited < FAILOVER_SECONDS)
            self._sent |= going
        return going

    def no_answer(self) -> ClientError:
        return self._error(
            NoAnswer,
            f"event {quoted(self._event_id)} for model {quoted(self.model)} is in Kafka, but got "
            f"no answer in {self._timeout:g} s; `stream-app status` shows whether a worker runs, "
            "and the model too",
        )

    def _persist(self, work: Callable[[], None]) -> None:
        """With no time limit, start again until Kafka is back, provided that nothing was sent."""
        while True:
            try:
                return work()
            except Outage as error:
                if self._timeout is not None or self._over or self._sent or not is_away(error):
                    raise
            time.sleep(_RETRY_SECONDS)

    def _error(self, kind: type[ClientError], cause: str) -> ClientError:
        if not self._sent:
            advice = _UNSENT
        elif self._event_id is not None:
            advice = _SAME_ID.format(repr(self._event_id))
        else:
            advice = _SAME_ROWS if self.repeatable else _UNNAMED_ROWS
        error = kind(f"{cause.rstrip('.')}. {advice}")
        error.may_be_applied, error.event_id = self._sent, self._event_id
        error.safe_to_retry = self.repeatable or not self._sent
        return error
