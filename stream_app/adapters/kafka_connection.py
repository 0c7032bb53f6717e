"""What every kafka-python client here shares: its options, and the meaning of its errors."""

import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.net.compat import KafkaNetClient

from stream_app.adapters.denied import Denied as Denied
from stream_app.adapters.kafka_refusals import refused_request
from stream_app.adapters.kafka_secrecy import HiddenText, keep_secrets_out_of_logs
from stream_app.adapters.tokens import TokenProvider, token_keeper
from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings

TIMEOUT_SECONDS = 10
# The options of a reader that belongs to no group and leaves no trace.
READER = {
    "enable_auto_commit": False,
    "auto_offset_reset": "earliest",
    "allow_auto_create_topics": False,
    "isolation_level": "read_committed",
    "fetch_max_wait_ms": 100,
    "metrics_enabled": False,
}


def client_options(settings: Settings) -> dict[str, Any]:
    keep_secrets_out_of_logs()
    keeper, password = token_keeper(settings), settings.sasl_password
    return {
        "bootstrap_servers": settings.broker_list,
        "client_id": "stream-app",
        "bootstrap_timeout_ms": 5000,
        "reconnect_backoff_max_ms": 1000,
        "request_timeout_ms": TIMEOUT_SECONDS * 1000,
        "security_protocol": settings.security_protocol,
        "ssl_context": ssl_context(settings),
        "sasl_mechanism": "OAUTHBEARER" if keeper else settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": password and HiddenText(password),
        "sasl_oauth_token_provider": keeper and TokenProvider(keeper, settings.sasl_extensions),
    }


def ssl_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.security_protocol.endswith("SSL"):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.ssl_ca_file)
        if settings.ssl_cert_file:
            context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file)
    except OSError as error:
        raise InputError(
            f"cannot use ssl_ca_file, ssl_cert_file or ssl_key_file: {error}"
        ) from None
    return context


@contextmanager
def reaching(settings: Settings) -> Iterator[None]:
    """Turn kafka-python's errors into an Outage."""
    try:
        yield
    except Outage:
        raise
    except (errors.KafkaError, OSError) as error:
        if denial := refused_request(error, settings, lambda names: _describe(settings, names)):
            raise Denied("kafka", denial) from error
        keeper = token_keeper(settings)
        if keeper and isinstance(error, errors.RetriableError) and (trouble := keeper.trouble()):
            raise trouble from trouble.__cause__
        # kafka-python reports any failure of a first connection as this timeout.
        if "Unable to bootstrap" in str(error):
            raise explain_failure(settings, settings.broker_list) from error
        raise Outage("kafka", f"at {settings.brokers}: {error}") from error


def is_away(outage: Outage) -> bool:
    """Tell whether the cause may pass by itself, as a refusal or a missing topic would not."""
    cause = outage.__cause__
    passing = isinstance(cause, OSError | errors.RetriableError | errors.KafkaTimeoutError)
    return passing and not isinstance(outage, Denied)


def connect(kind: Any, settings: Settings, options: dict[str, Any] | None = None) -> Any:
    """Make a producer, consumer or admin client. One that fails would leave its thread running."""
    if keeper := token_keeper(settings):
        keeper.get()  # Here, and not on the client's event loop.
    networks = []

    def network(**configs: Any) -> Any:
        networks.append(KafkaNetClient(**configs))
        return networks[-1]

    try:
        return kind(**client_options(settings) | (options or {}), kafka_client=network)
    except BaseException:
        for each in networks:
            each.close()
        raise


class ClientPool:
    """Clients of one kind, each lent to one thread at a time, and made when none is idle."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._idle: list[Any] = []
        self._lent: dict[int, Any] = {}
        self._closings = 0

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        """A thread that has a client gets the same again, so that its writes keep their order.

        An error closes the client, and the idle ones, whose picture of the cluster is no better.
        """
        thread = threading.get_ident()
        with self._lock:
            outer, closings = self._lent.get(thread), self._closings
            client = outer or (self._idle.pop() if self._idle else None)
        if client is None:
            client = self._make()
        self._lent[thread] = client
        try:
            yield client
        except BaseException:
            self._lent.pop(thread, None)
            client.close()
            self._close_idle()
            raise
        if outer is None:
            with self._lock:
                if self._lent.pop(thread, None) is client and closings == self._closings:
                    self._idle.append(client)
                    return
            client.close()

    def close(self) -> None:
        """Close the idle clients, and the others as they come back. The pool can be used again."""
        with self._lock:
            self._closings += 1
        self._close_idle()

    def _close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for client in idle:
            client.close()


def explain_failure(settings: Settings, addresses: list[str]) -> Outage:
    """Tell why these brokers took no connection."""
    # aiokafka is slow to import, and a client needs it for nothing else.
    from stream_app.adapters.kafka_greeting import why_no_connection

    return why_no_connection(settings, addresses, ssl_context(settings))


def _describe(settings: Settings, topics: list[str]) -> list[dict[str, Any]]:
    try:
        with closing(connect(KafkaAdminClient, settings)) as admin:
            return list(admin.describe_topics(topics))
    except (errors.KafkaError, OSError):
        return []
