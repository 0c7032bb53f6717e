"""The Python client."""

from stream_app.client.client import Client
from stream_app.client.errors import ClientError, NoAnswer, Refused, SendFailed
from stream_app.wire.events_out import Answer, DeadLetter, Decision, Retrain

__all__ = [
    "Answer",
    "Client",
    "ClientError",
    "DeadLetter",
    "Decision",
    "NoAnswer",
    "Refused",
    "Retrain",
    "SendFailed",
]
