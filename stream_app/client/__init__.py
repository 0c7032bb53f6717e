"""The Python client."""

from stream_app.client.client import Client
from stream_app.client.errors import ClientError, NoAnswer, Refused, SendFailed
from stream_app.wire.events_out import Answer, DeadLetter, Decision, Evaluation, Retrain

__all__ = [
    "Answer",
    "Client",
    "ClientError",
    "DeadLetter",
    "Decision",
    "Evaluation",
    "NoAnswer",
    "Refused",
    "Retrain",
    "SendFailed",
]
