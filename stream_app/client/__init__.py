"""The Python client."""

from stream_app.client.client import Client
from stream_app.client.errors import ClientError, NoAnswer, ReadFailed, Refused, SendFailed
from stream_app.engine.definitions import FeatureDefinition
from stream_app.wire.events_out import Answer, DeadLetter, Decision, Evaluation, Retrain
from stream_app.wire.ledger import LedgerEntry, LedgerPage
from stream_app.wire.views import FieldListing, FieldView, ModelView

__all__ = [
    "Answer",
    "Client",
    "ClientError",
    "DeadLetter",
    "Decision",
    "Evaluation",
    "FeatureDefinition",
    "FieldListing",
    "FieldView",
    "LedgerEntry",
    "LedgerPage",
    "ModelView",
    "NoAnswer",
    "ReadFailed",
    "Refused",
    "Retrain",
    "SendFailed",
]
