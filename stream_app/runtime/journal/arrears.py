"""Since when a partition has had work that it could not commit or publish.

The clock starts at the first failure with work waiting. It stops when the committed position moves,
or reaches the end of that work. Opening the partition again, or a read that succeeds, does neither.
"""

from typing import NamedTuple

# One long job holds the position still although commits work. This long with no failure tells so.
_QUIET_SECONDS = 60.0


class Stuck(NamedTuple):
    since: float
    cause: str
    kind: type[Exception] | None = None
    """The type of the last error. A call that hangs has none."""


class Arrears:
    def __init__(self) -> None:
        self.stuck: Stuck | None = None
        self.position: int | None = None
        """All before this offset is committed and published. None until the partition opens."""
        self._end = 0
        self._quiet_since: float | None = None

    def failed(self, now: float, error: Exception, cause: str, end: int) -> None:
        """Work up to the offset `end` is left undone."""
        self._end = max(end, self._end) if self.stuck else end
        self.stuck = Stuck(self.stuck.since if self.stuck else now, cause, type(error))
        self._quiet_since = None

    def reached(self, now: float, position: int, *, in_a_job: bool = False) -> None:
        if not in_a_job or self._quiet_since is None:
            self._quiet_since = now
        moved = self.position not in (None, position)
        if moved or position >= self._end or now - self._quiet_since >= _QUIET_SECONDS:
            self.stuck = None
        self.position = position
