"""What every kafka-python client here shares: its options, and the meaning of its errors."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka import errors

from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings

TIMEOUT_SECONDS = 10


def client_options(settings: Settings) -> dict[str, Any]:
    options = {
        "bootstrap_servers": settings.broker_list,
        "client_id": "stream-app",
        "security_protocol": settings.security_protocol,
        "ssl_context": ssl_context(settings),
        "request_timeout_ms": TIMEOUT_SECONDS * 1000,
        "bootstrap_timeout_ms": 5000,
        "reconnect_backoff_max_ms": 1000,
    }
    if settings.sasl_username:
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password
    return options


def consumer_options(settings: Settings) -> dict[str, Any]:
    """Give the options of a reader that belongs to no group and leaves no trace."""
    return client_options(settings) | {
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "allow_auto_create_topics": False,
        "isolation_level": "read_committed",
        "fetch_max_wait_ms": 100,
        "metrics_enabled": False,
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
        raise Outage("kafka", f"at {settings.brokers}: {error}") from error
