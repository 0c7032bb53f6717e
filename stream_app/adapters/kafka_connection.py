"""What every kafka-python client here shares: its options, and the meaning of its errors."""

import asyncio
import ssl
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient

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

_UNREACHABLE = "no broker answers; set STREAM_APP_BROKERS, or start one with `stream-app local`"


class Denied(Outage):
    """Kafka is there, and refuses these settings. A running worker waits; a starting one stops."""


def client_options(settings: Settings) -> dict[str, Any]:
    return _access_options(settings) | {
        "bootstrap_servers": settings.broker_list,
        "client_id": "stream-app",
        "bootstrap_timeout_ms": 5000,
        "reconnect_backoff_max_ms": 1000,
    }


def _access_options(settings: Settings) -> dict[str, Any]:
    """Give the options of one connection, which kafka-python and aiokafka name alike."""
    return {
        "request_timeout_ms": TIMEOUT_SECONDS * 1000,
        "security_protocol": settings.security_protocol,
        "ssl_context": ssl_context(settings),
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.sasl_password,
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
        denial = _denial(error, settings)
        if denial is not None:
            raise Denied("kafka", denial) from error
        cause = _UNREACHABLE if _is_unreachable(error) else error
        raise Outage("kafka", f"at {settings.brokers}: {cause}") from error


def is_away(outage: Outage) -> bool:
    """Tell whether the cause may pass by itself, as a refusal or a missing topic would not."""
    cause = outage.__cause__
    passing = isinstance(cause, OSError | errors.RetriableError | errors.KafkaTimeoutError)
    return passing and not isinstance(outage, Denied)


def connect(kind: Any, settings: Settings, options: dict[str, Any] | None = None) -> Any:
    """Make a producer, consumer or admin client. One that fails would leave its thread running."""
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


def _is_unreachable(error: Exception) -> bool:
    return "Unable to bootstrap" in str(error)


def _denial(error: Exception, settings: Settings) -> str | None:
    """kafka-python reports a refused login as a broker that is away, so ask again with aiokafka."""
    if settings.security_protocol == "PLAINTEXT" or not _is_unreachable(error):
        return None
    # The caller's thread may have an event loop running.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _try_login(settings)).result()


async def _try_login(settings: Settings) -> str | None:
    from aiokafka import errors as refusals
    from aiokafka.conn import create_conn, get_ip_port_afi

    host, port, _ = get_ip_port_afi(settings.broker_list[0])
    try:
        connection = await create_conn(host, port, **_access_options(settings))
        connection.close()
    except ssl.SSLCertVerificationError as refusal:
        return f"Kafka's certificate is not trusted ({refusal.verify_message}); see `ssl_ca_file`"
    except refusals.SaslAuthenticationFailed:
        return "Kafka refused the user name or password in `sasl_username` and `sasl_password`"
    except refusals.UnsupportedSaslMechanismError:
        return f"Kafka does not offer the `sasl_mechanism` {settings.sasl_mechanism}"
    except (refusals.KafkaError, OSError):
        pass
    return None
