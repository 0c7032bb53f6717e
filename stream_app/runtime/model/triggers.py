"""When a model asks to be retrained, and what it tells the pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass

from stream_app.engine.data.features import Feature
from stream_app.engine.expression import parse_expression
from stream_app.engine.selector import Selector
from stream_app.wire.events_out import Answer, Retrain
from stream_app.wire.state import ModelState

DRIFT = "Drift: the prediction error has risen, and stayed high."
# Changes that never pause still give a retrain event after this many debounce periods.
_LONGEST_WAIT = 12


@dataclass
class Triggers:
    _model: str
    _state: ModelState

    def note_drift(self) -> None:
        self._state.outputs.drifted = True
        self._raise_version()

    def note_retired(self, answer: Answer) -> None:
        """A name that an order frees may come back at once, as another feature."""
        outputs = self._state.outputs
        is_new = answer.name in outputs.announced and answer.name not in outputs.redefined
        if is_new and answer.code in ("replaced", "by_order"):
            outputs.redefined.append(answer.name)
        if answer.code == "replaced" and self._state.service.retrain_on == "accepted":
            self._raise_version()  # The list of names may not show it.

    def follow(self, selector: Selector) -> Retrain | None:
        """Raise the version when the features change, and give a retrain event once they rest."""
        outputs, service = self._state.outputs, self._state.service
        features = selector.confirmed if service.retrain_on == "confirmed" else _accepted(selector)
        if features != outputs.features:
            outputs.features = features
            self._raise_version()
        due = self.due
        if due is None or self._state.clock < due:
            return None
        same, outputs.redefined = set(outputs.announced).difference(outputs.redefined), []
        added = [name for name in features if name not in same]
        removed = [name for name in outputs.announced if name not in features]
        drift, outputs.drifted, outputs.first_change = outputs.drifted, False, None
        changes = ((len(added), service.retrain_on), (len(removed), "removed"))
        counted = ", ".join(f"{count} {how}" for count, how in changes if count)
        reasons = [f"Features changed: {counted}."] * bool(counted) + [DRIFT] * drift
        if reasons:
            outputs.retrains += 1
            outputs.announced = list(features)
            listed = [each for each in selector.definitions if each.name in features]
            return Retrain(
                model=self._model,
                sequence=outputs.retrains,
                version=outputs.version,
                features=features,
                added=added,
                removed=removed,
                reason=" ".join(reasons),
                drift=drift,
                expressions=_formulas(features, selector.features),
                categorical=[each.name for each in listed if each.kind == "category"],
                curves=[each.name for each in listed if each.knots or each.partner],
                vectors={each.name: each.width for each in listed if each.width},
                definitions=listed,
            )
        return None

    @property
    def due(self) -> float | None:
        outputs, quiet = self._state.outputs, self._state.service.retrain_seconds
        if outputs.first_change is None:
            return None
        return min(outputs.last_change + quiet, outputs.first_change + _LONGEST_WAIT * quiet)

    def _raise_version(self) -> None:
        outputs, now = self._state.outputs, self._state.clock
        outputs.version += 1
        outputs.last_change = now
        outputs.first_change = now if outputs.first_change is None else outputs.first_change


def _accepted(selector: Selector) -> list[str]:
    """Give the selected features, with the shipped ones that are now the baseline's inputs."""
    kept = {*selector.selected, *selector.shipped}
    return [each.name for each in selector.features if each.name in kept]


def _formulas(names: Sequence[str], selected: Sequence[Feature]) -> dict[str, str]:
    """Give the expressions of these features, and of the selected ones that they read."""
    needed, formulas = set(names), {}
    for feature in reversed(selected):
        if feature.name in needed and feature.expression is not None:
            formulas[feature.name] = feature.expression
            needed.update(parse_expression(feature.expression).fields)
    return dict(reversed(formulas.items()))
