"""Real Kafka and Redis on loopback, for trying and testing the service without Docker."""

from stream_app.local.errors import LocalError
from stream_app.local.stack import LocalStack

__all__ = ["LocalError", "LocalStack"]
