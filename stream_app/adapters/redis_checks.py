"""Whether a Redis can keep the service's state."""

from contextlib import closing

from stream_app.adapters.findings import CheckResult
from stream_app.adapters.redis_store import RedisStore
from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings


def examine_redis(settings: Settings) -> list[CheckResult]:
    """Report each problem, and raise none."""
    try:
        with closing(RedisStore(settings)) as store:
            store.check()
    except InputError as error:
        return [CheckResult("error", "Redis", str(error))]
    except Outage as error:
        return [CheckResult("unreachable", "Redis", str(error))]
    return [CheckResult("ok", "Redis", "it answers")]
