"""What ails a worker, apart from its readiness.

/healthz fails only for the troubles that starting the worker again may cure. Commits that stay
stuck are among them, since a new process makes new connections. That is no loop if Redis is simply
down: the new worker waits for Redis, and is healthy while it does.
"""

import time

from stream_app.adapters.denied import Denied
from stream_app.runtime.pump import Pump
from stream_app.runtime.report import NodeReport, place_name
from stream_app.web.app import Ailments
from stream_app.wire.stored import FormatError

_STALL_SECONDS = 120
_COMMIT_SECONDS = 300
_JOB_SECONDS = 1800
# A new process would be refused too, and would understand no newer a format.
_INCURABLE = (Denied, FormatError)


def ailments(pump: Pump | None, joining_since: float | None) -> Ailments:
    """There is no `pump` until the worker has joined its group."""
    now = time.time()
    if pump is None:
        return Ailments(_unjoined(joining_since, now))
    status = pump.status
    return Ailments(_curable(pump, status, now), status.obstacles)


def _curable(pump: Pump, status: NodeReport, now: float) -> list[str]:
    if now - pump.last_step > _STALL_SECONDS:
        return [f"the worker's loop has not turned for {now - pump.last_step:.0f} s"]
    if (job := status.longest_job or 0) > _JOB_SECONDS:
        return [f"one model's job has not ended for {job:.0f} s"]
    if _is_incurable(pump.failure):
        return []
    # While Kafka is away no partition is even tried, so that time does not count.
    return _unjoined(pump.stuck_since, now) or [
        f"{place_name(place)} has committed nothing for {now - each.since:.0f} s: {each.cause}"
        for place, each in status.stuck.items()
        if now - max(each.since, pump.last_failure) > _COMMIT_SECONDS
        and not _is_incurable(each.kind)
    ]


def _unjoined(since: float | None, now: float) -> list[str]:
    if since is not None and now - since > _STALL_SECONDS:
        return [f"the worker has been unable to join its group or to fetch for {now - since:.0f} s"]
    return []


def _is_incurable(kind: type[Exception] | None) -> bool:
    return kind is not None and issubclass(kind, _INCURABLE)
