"""What a model may publish of its figures. Proposers adapt to whatever they are told."""

from stream_app.engine.rounding import rounded
from stream_app.engine.verdicts import Status, Verdicts
from stream_app.wire.events_out import Answer
from stream_app.wire.model_settings import ServiceSettings

# About the relative standard error of a root mean square of one batch of rows.
_ERROR_PRECISION = 0.03


def to_answers(verdicts: Verdicts, service: ServiceSettings) -> list[Answer]:
    """Keep of each verdict what may be published, which by default leaves out the p-value."""
    full = service.disclosure == "full"
    return [
        Answer(
            v.name,
            v.status.value,
            v.code,
            v.reason,
            v.bid,
            v.wealth,
            v.rows,
            v.p_value if full and v.status != Status.SKIPPED else None,
        )
        for v in verdicts
    ]


def disclosed(value: float, error: float, service: ServiceSettings) -> tuple[float, float]:
    """Give an estimate and its standard error as they may be published."""
    return (value, error) if service.disclosure == "full" else rounded(value, error)


def disclosed_error(error: float | None, service: ServiceSettings) -> float | None:
    """Give a prediction error as it may be published."""
    return error and disclosed(error, _ERROR_PRECISION * error, service)[0]
