"""The ledger, on a real worker: the time to find an old candidate, its memory, and what it costs.

It needs Linux, and the comparison with release 1 needs the git history.

python -m benchmarks.ledger
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stderr
from io import StringIO
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import redis
from numpy.random import Generator

from benchmarks import service_speed
from benchmarks.processes import cpu_seconds, memory_mib
from benchmarks.service_speed import BLOCK, fresh_service
from benchmarks.simulation import argument_parser, print_table
from stream_app.adapters.redis_store import RedisStore
from stream_app.local import LocalStack
from stream_app.runtime.directory import Directory
from stream_app.runtime.journal.transfer import export_model
from stream_app.wire import arrow
from stream_app.wire.limits import MIB
from tests.faults import checker
from tests.releases.conftest import RELEASE_1, Release
from tests.service.harness import Service, eventually

_PARTS = ("blocks", "singles", "backfills")
_IDS = list(map(str, range(50)))
_SETTINGS = "snapshot_seconds = 30\n[defaults]\nmin_rows = 40\n"
_QUERIES = ({"name": "Größe"}, {"search": "GROSS"}, {"search": "nothing has this"})
_TOTALS = [0, 100_000, 1_000_000, 2_000_000, 3_000_000]
_AT_ONCE = 25_000
_PATIENCE_SECONDS = 1200


def _blocks(rng: Generator, start: int, end: int) -> Iterator[bytes]:
    """A generator's candidates: backfills in blocks, with names that do not compress to nothing."""
    for first in range(start, end, BLOCK):
        pairs = rng.integers(2000, size=(BLOCK, 2)).tolist()
        names = [f"ratio_x{a}_x{b}_{first + at}" for at, (a, b) in enumerate(pairs)]
        header = {"model": "m", "id": rng.bytes(16).hex(), "by": "generator"}
        yield arrow.write_candidates(header, names, _IDS, rng.normal(size=(BLOCK, len(_IDS))))


def _singles(rng: Generator, start: int, end: int) -> Iterator[dict]:
    """The dearest kind to keep: each has its own event, formula and reference."""
    for number in range(start, end):
        formula = f"abs(a - {rng.normal():.6f})"
        event = {"model": "m", "id": rng.bytes(16).hex(), "name": f"e{number}"}
        yield event | {"expression": formula, "by": f"person {number % 20}", "ref": f"PR-{number}"}


def _search_seconds(service: Service, query: dict[str, str]) -> float:
    start = time.perf_counter()
    status, body = service.worker.get(f"/api/ledger?{urlencode({'model': 'm', **query})}")
    seconds = time.perf_counter() - start
    assert status == 200, body
    page = json.loads(body)
    is_there = query != _QUERIES[-1] and not page["forgotten"]
    assert [each["name"] for each in page["entries"]] == ["Größe"] * is_there, page
    return seconds


def _ledger_mib(service: Service) -> float:
    with redis.Redis.from_url(service.settings.redis_url) as server:
        (key,) = server.keys(f"{{{service.settings.topic_prefix}:*:ledger:m")
        return server.memory_usage(key, samples=0) / MIB


def _growth(
    stack: LocalStack, rng: Generator, events: Callable, totals: list[int], runs: int
) -> Iterator[list[str]]:
    with fresh_service(stack) as service, closing(RedisStore(service.settings)) as store:
        service.configure(_SETTINGS)
        service.start_worker()
        y, a, noise = rng.normal(size=(3, len(_IDS)))
        service.client.observe("m", y, {"a": a, "Größe": noise}, ids=_IDS)
        assert service.client.propose("m", "Größe").status == "rejected"

        def answered() -> int:
            return sum(service.view("m")["counts"]["candidates"].values()) - 1

        sent, turns = 0, range(runs)
        for total in totals:
            while sent < total:
                end = min(total, sent + _AT_ONCE)
                service.send(service.topics.candidates, *events(rng, sent, end))
                eventually(lambda sent=sent: answered() >= sent, _PATIENCE_SECONDS)
                sent = end
            # The last events are still being decided.
            busy = _search_seconds(service, _QUERIES[1]) if total else 0
            eventually(lambda total=total: answered() == total, _PATIENCE_SECONDS)
            eventually(lambda: not checker.unsaved(service.log, store, service.settings), 300)
            times = np.median([[_search_seconds(service, q) for q in _QUERIES] for _ in turns], 0)
            export = len(export_model(store, service.settings, "m")) / MIB
            sizes = [memory_mib(service.worker.process, "VmHWM"), _ledger_mib(service), export]
            yield [
                f"{total:,}",
                *(f"{1000 * each:,.0f}" for each in times),
                f"{1000 * busy:,.0f}" if total else "",
                *(f"{each:.1f}" for each in sizes),
                f"{json.loads(service.worker.get('/api/ledger?model=m')[1])['forgotten']:,}",
            ]


def _backfill_rates(stack: LocalStack, rng: Generator, start_worker: Callable) -> list[float]:
    """Give the candidates that a worker decides in a second, and in a second of its CPU time."""
    blocks = 150
    with fresh_service(stack) as service, closing(RedisStore(service.settings)) as store:
        directory, rows = Directory(store, service.settings.partitions), service_speed.ROWS
        start_worker(service)
        y = rng.normal(size=rows).tolist()
        service.send(service.topics.observations, {"model": "m", "ids": [*range(rows)], "y": y})
        service.await_view("m", rows=rows)
        service.worker.process.terminate()
        service.worker.process.wait()
        for number in range(blocks):
            service.send(service.topics.candidates, service_speed.backfill(rng, number, BLOCK))
        start_worker(service, wait=False)

        def reached(least: int) -> np.ndarray:
            while True:
                if (tested := directory.model("m").tested) >= least:
                    return np.array(
                        [tested, time.perf_counter(), cpu_seconds(service.worker.process)]
                    )
                assert service.worker.process.poll() is None, service.worker.log_file.read_text()
                time.sleep(0.02)

        first = reached(1)
        tested, *seconds = reached(blocks * BLOCK) - first
    return [tested / each for each in seconds]


def _against_release_1(stack: LocalStack, rng: Generator, runs: int) -> Iterator[list[str]]:
    """The two take turns to go first, and each row is the pair with the median ratio."""
    with tempfile.TemporaryDirectory() as folder:
        starts = Service.start_worker, Release(RELEASE_1, Path(folder)).start_worker
        rates = np.empty((runs, 2, 2))
        for run, turn in np.ndindex(runs, 2):
            side = (run + turn) % 2
            rates[run, side] = _backfill_rates(stack, rng, starts[side])
    for at, clock in enumerate(("a second", "a second of the worker's CPU time")):
        ratios = rates[:, 0, at] / rates[:, 1, at]
        ours, theirs = rates[np.argsort(ratios)[runs // 2], :, at]
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        yield [clock, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}", spread]


def main() -> None:
    parser = argument_parser(__doc__, runs=5)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    header = ["Later candidates", "By name, ms", "By search", "No match", "By search, while busy"]
    header += ["Worker's peak, MiB", "Ledger in Redis", "Export", "Forgotten"]
    # The workers' logs would break up the tables.
    with LocalStack(progress=None) as stack, redirect_stderr(StringIO()):
        if "blocks" in args.only:
            rows = _growth(stack, rng, _blocks, _TOTALS, args.runs)
            print_table(f"Finding the first candidate, after blocks of {BLOCK}", header, rows)
        if "singles" in args.only:
            rows = _growth(stack, rng, _singles, [100_000], args.runs)
            print_table("Finding the first candidate, after single expressions", header, rows)
        if "backfills" in args.only:
            header = ["Candidates in", "Today", "Release 1", "Ratio", "Range"]
            print_table("Backfills", header, _against_release_1(stack, rng, args.runs))


if __name__ == "__main__":
    main()
