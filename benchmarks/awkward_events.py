"""One real worker under valid but awkward events, and how long a bystander waits for its verdicts.

python -m benchmarks.awkward_events

There is one partition, so all models share every topic's queue. The worker is killed if its peak
resident memory passes the cap, as a container's would be.
"""

import argparse
import sys
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.awkward_workload import AwkwardWorkload
from benchmarks.processes import memory_mib
from benchmarks.simulation import print_table
from stream_app import Client
from stream_app.local import LocalStack
from tests.faults import checker
from tests.faults.deployment import Deployment
from tests.service.harness import Service, Worker

_CAP_MIB, _TARGET_SECONDS = 2048, 2.0
_BYSTANDER_ROWS = 5000


def _enforce_cap(worker: Worker, done: threading.Event) -> float:
    peak = 0.0
    while not done.wait(0.05) and worker.process.poll() is None:
        if (peak := max(peak, memory_mib(worker.process, "VmHWM"))) > _CAP_MIB:
            worker.kill()
    return peak


def _stand_by(
    service: Service, workload: AwkwardWorkload, done: threading.Event, seed: int
) -> dict[str, list[float]]:
    """Ask for a verdict four times a second. Give the waits, by the burst that came before."""
    random, waits = np.random.default_rng(seed), defaultdict(list)
    with Client(settings=service.settings) as client:
        while not done.wait(0.25):
            y, a, b = random.normal(size=(3, 1))
            client.observe("bystander", y, {"a": a, "b": b})
            start, burst = time.monotonic(), workload.latest
            answer = client.propose("bystander", uuid.uuid4().hex, expression="a * b")
            waits[burst].append(time.monotonic() - start)
            assert answer.status in ("accepted", "rejected"), answer
    return waits


def _probe(worker: Worker, done: threading.Event) -> list[float]:
    waits = []
    while not done.wait(1):
        start = time.monotonic()
        assert worker.get("/healthz")[0] == 200
        waits.append(time.monotonic() - start)
    return waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pause", type=float, default=3, help="seconds from one burst to the next")
    args = parser.parse_args()
    done, drained = threading.Event(), threading.Event()
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalStack() as stack,
        Deployment(stack, Path(folder), models=0, partitions=1) as service,
        ThreadPoolExecutor() as threads,
    ):
        service.configure("snapshot_seconds = 60")
        worker, workload = service.start_worker(), AwkwardWorkload(service, args.seed)
        y, a, b = np.random.default_rng(args.seed).normal(size=(3, _BYSTANDER_ROWS))
        service.client.observe("bystander", y, {"a": a, "b": b})
        service.await_view("bystander", rows=_BYSTANDER_ROWS)
        peak = threads.submit(_enforce_cap, worker, drained)
        verdicts = threads.submit(_stand_by, service, workload, done, args.seed)
        probes = threads.submit(_probe, worker, done)
        try:
            start = time.monotonic()
            workload.prepare()
            while (
                now := time.monotonic()
            ) < start + args.seconds and worker.process.poll() is None:
                workload.send_next()
                time.sleep(max(0, now + args.pause - time.monotonic()))
            done.set()
            ended = time.monotonic()
            while worker.process.poll() is None and _is_behind(service):
                time.sleep(0.5)
            draining, alive = time.monotonic() - ended, worker.process.poll() is None
        finally:
            done.set()
            drained.set()
        assert alive, f"the worker died, with a peak of {peak.result():,.0f} MiB"
        listings = checker.listings(service.store, service.settings)
        halted = [name for name, each in listings.items() if each.halt]
        after, snapshot = verdicts.result(), checker.manifests(service.log, service.settings)[0]
        waits = [wait for each in after.values() for wait in each]
        figures = {
            "bursts sent": f"{workload.sent.total():,}",
            "models; halted; in the last snapshot": (
                f"{len(listings):,}; {len(halted)}; {len(snapshot.models):,}"
            ),
            "seconds to work off what was left": f"{draining:.0f}",
            "peak resident memory, MiB": f"{peak.result():,.0f}",
            "bystander's verdicts": f"{len(waits):,}",
            "their wait: median; 99th percentile; longest": "; ".join(
                f"{each:.2f} s" for each in np.percentile(waits, (50, 99, 100))
            ),
            f"waits over {_TARGET_SECONDS:g} s": f"{sum(w > _TARGET_SECONDS for w in waits)}",
            "longest wait for /healthz": f"{max(probes.result()):.2f} s",
        }
    print_table(f"{args.seconds:g} s with no restart", ["", "measured"], map(list, figures.items()))
    longest = ([burst, f"{max(each):.2f} s"] for burst, each in sorted(after.items()))
    print_table("The bystander's longest wait", ["after a burst of", "wait"], longest)
    sys.exit(bool(halted) or max(waits) > _TARGET_SECONDS)


def _is_behind(service: Deployment) -> bool:
    """A pending candidate that is due later is no work that is left."""
    left = checker.unsettled(service.log, service.store, service.settings)
    return bool(left) and not left.endswith("is due")


if __name__ == "__main__":
    main()
