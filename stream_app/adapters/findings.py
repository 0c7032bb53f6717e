"""What a check of a deployment reports, to `stream-app doctor` and to a starting worker."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    level: Literal["ok", "warning", "unreachable", "error"]
    """A starting worker logs a warning, waits for what is unreachable, and stops for an error."""
    subject: str
    """What was checked, such as `Redis's eviction`."""
    message: str
    """What was found, and for a problem what to change. It holds no secret."""
