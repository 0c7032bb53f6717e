"""A worker that sends itself a signal at one step: launcher.py SIGNAL before|after STEP

The steps are journal, commit and publish; or piece and part, which stop a write half way.
With the signal "none", a commit's reply is lost.
"""

import os
import signal
import sys

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.adapters.redis_store import RedisStore
from stream_app.runtime.ports import Outage
from stream_app.runtime.storage import tables
from stream_app.settings import load_settings
from stream_app.worker.main import run_worker

_STEPS = {
    "journal": (KafkaLog, "write", lambda sent, _: sent[0].place.topic.endswith(".journal")),
    "commit": (
        RedisStore,
        "commit",
        lambda _, writes: any(write.table == tables.OUTBOX and write.puts for write in writes),
    ),
    "publish": (KafkaLog, "append", lambda sent: sent[0].place.topic.endswith(".decisions")),
    "piece": (KafkaLog, "write", lambda sent, _: _are_several(sent, b"piece")),
    "part": (KafkaLog, "append", lambda sent: _are_several(sent, b'"parts":')),
}


def _are_several(sent, mark):
    return sum(mark in (each.value or b"") and len(each.value) > 10**5 for each in sent) > 1


def main(signal_name, when, step):
    adapter, method, is_step = _STEPS[step]
    original = getattr(adapter, method)

    def interrupt():
        if signal_name == "none":
            raise Outage("redis", "the reply was lost")
        os.kill(os.getpid(), signal.Signals[signal_name])

    def once(self, *arguments):
        if not is_step(*arguments):
            return original(self, *arguments)
        setattr(adapter, method, original)
        if when == "before":
            print("Interrupted", file=sys.stderr, flush=True)
            interrupt()
        if step in ("piece", "part"):
            arguments = arguments[0][: len(arguments[0]) // 2], *arguments[1:]
        result = original(self, *arguments)
        if when == "after":
            print("Interrupted", file=sys.stderr, flush=True)
            interrupt()
        return result

    setattr(adapter, method, once)
    run_worker(load_settings())


if __name__ == "__main__":
    main(*sys.argv[1:])
