"""What the model does by itself between the demo's proposals."""

import time

from stream_app.client import Client
from stream_app.wire.views import ModelView

# A change that is undone before its trigger is sent gives none, so the wait must end by itself.
_SPARE_SECONDS = 10


class News:
    """Confirmations, retirements and retrain triggers, as lines of text."""

    def __init__(self, client: Client, model: str) -> None:
        self._decisions, self._retrains = client.decisions(model), client.retrains(model)
        self._version = 0

    def latest(self) -> list[str]:
        lines = [
            f"{answer.name:<14} {answer.status:<9} {answer.reason}"
            for decision in self._decisions.poll()
            if decision.cause == "review"
            for answer in decision.candidates
        ]
        for retrain in self._retrains.poll():
            self._version = retrain.version
            features = ", ".join(retrain.features)
            lines.append(f"retrain trigger {retrain.sequence}: {retrain.reason} Use: {features}")
        return lines

    def last(self, model: ModelView) -> list[str]:
        """Wait for the trigger of the model's present version."""
        deadline = time.monotonic() + model.settings["retrain_seconds"] + _SPARE_SECONDS
        lines = self.latest()
        while self._version < model.version and time.monotonic() < deadline:
            lines += self.latest()
        return lines
