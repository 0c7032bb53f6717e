"""What /healthz reports: the troubles that starting the worker again may cure."""

import time

from stream_app.runtime.pump import Pump

_STALL_SECONDS = 120
_JOB_SECONDS = 1800


def ailments(pump: Pump | None, joining_since: float | None) -> list[str]:
    """There is no `pump` until the worker has joined its group."""
    now = time.time()
    if pump is not None and now - pump.last_step > _STALL_SECONDS:
        return [f"the worker's loop has not turned for {now - pump.last_step:.0f} s"]
    if pump is not None and (job := pump.status.longest_job or 0) > _JOB_SECONDS:
        return [f"one model's job has not ended for {job:.0f} s"]
    since = joining_since if pump is None else pump.stuck_since
    if since is not None and now - since > _STALL_SECONDS:
        return [f"the worker has been unable to join its group or to fetch for {now - since:.0f} s"]
    return []
