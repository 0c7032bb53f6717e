"""What one served model costs when its rows trickle: CPU time, storage, loading and memory.

python -m benchmarks.small_models

Rows have an id and 10 fields. Many models take turns, so that caches are cold.
"""

import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from prometheus_client import REGISTRY

from benchmarks.simulation import argument_parser, print_table
from stream_app.adapters.redis_store import RedisStore
from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.engine.data.rows import Rows
from stream_app.local.ports import HOST, free_ports
from stream_app.local.programs import find_redis
from stream_app.local.servers import redis_server
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Store, TableWrite
from stream_app.runtime.snapshots.pages import Copier
from stream_app.runtime.storage import tables
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.settings import Settings
from stream_app.wire import stored
from stream_app.wire.journal import Entry, Observed, Origin, Proposed, Record
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.packing import pack_integers, pack_rows
from stream_app.wire.state import Listing
from stream_app.worker.memory import tune_memory

FIELDS = [f"feature_{j}" for j in range(10)]
RAW_ROW_BYTES = 8 * (len(FIELDS) + 1) + len("row-0000000")
VISIT_ROWS, SAVED_ROWS, BLOCK_ROWS = 8, 240, 1000
_ROWS_A_SECOND = 2


class Story:
    """One model, and the journal records that it is given. Beyond 10, features are products."""

    def __init__(self, window: int, features: int, seed: int) -> None:
        self.store, self.sent_bytes = MemoryStore(), 0
        self._rng, self._rows, self._features = np.random.default_rng(seed), 0, features
        self._settings = ModelSettings().updated({"window": window})
        self._lease = self.store.claim(0, "benchmark")
        self.model = ServedModel("m", self.store, 0, Outbox())
        self.model.start(self._settings, "birth", None)
        self.feed(BLOCK_ROWS, BLOCK_ROWS)
        proposals = [Proposed(0, "fields", FIELDS[:features])]
        for j in range(features - len(FIELDS)):
            formula = f"{FIELDS[j]} * {FIELDS[j - 1]}"
            proposals.append(Proposed(1 + j, f"p{j}", [f"product_{j}"], expression=formula))
        visit(self.model, self._record("candidates", proposals))
        self.feed(window + BLOCK_ROWS, BLOCK_ROWS)
        assert len(self.model.selector.confirmed) == features

    def rows(self, count: int) -> tuple[bytes, float]:
        """Give the next record, with its time."""
        X = self._rng.normal(size=(len(FIELDS), count))
        products = (X * np.roll(X, 1, axis=0))[: max(self._features - len(FIELDS), 0)]
        y = X[: self._features].sum(axis=0) + products.sum(axis=0) + self._rng.normal(size=count)
        offsets = np.arange(self._rows, self._rows + count)
        self._rows += count
        ids = [f"row-{each:07}" for each in offsets]
        rows = Rows(y, dict(zip(FIELDS, X, strict=True)), ids, sent=self._time_of(offsets))
        return self._record("observations", [Observed(pack_integers(offsets), pack_rows(rows))])

    def feed(self, total: int, each_save: int) -> None:
        step = each_save if each_save == BLOCK_ROWS else VISIT_ROWS
        for _ in range(total // each_save):
            for start in range(0, each_save, step):
                visit(self.model, self.rows(min(step, each_save - start)))
            self.save()

    def save(self) -> None:
        writes = self.model.take_writes()
        listing = stored.dump(Listing(self.model.view(), 0, has_state=True), "m")
        writes.append(TableWrite(tables.LISTINGS, puts={"m": listing}))
        self.sent_bytes += sum(_size(each.puts) + sum(map(len, each.deletes)) for each in writes)
        self._lease = self.store.commit(self._lease, writes)

    @property
    def held_bytes(self) -> int:
        return sum(map(_size, self.store.tables.values()))

    def copy_to(self, store: Store, partitions: range) -> None:
        """Store the model once in each of these partitions."""
        writes = [TableWrite(name, puts=each) for (_, name), each in self.store.tables.items()]
        for write in writes:
            write.ranks = self.store.ranks[0, write.table]
        for number in partitions:
            store.commit(store.claim(number, "benchmark"), writes)

    def _record(self, topic: str, entries: list[Entry]) -> tuple[bytes, float]:
        origin = Origin(f"stream-app.{topic}", "id", 0)
        record = Record("m", NEWEST_ALGORITHM, 1, origin, self._settings, entries, seed="seed")
        return stored.dump(record), self._time_of(self._rows)

    @staticmethod
    def _time_of(rows):
        return 1_700_000_000 + rows / _ROWS_A_SECOND


def visit(model: ServedModel, record: tuple[bytes, float]) -> object:
    """Do what a worker does with each journal record."""
    model.apply(stored.load(record[0], Record, "a record"), record[1], "birth", NotImplemented)
    return model.view(), model.due, model.nbytes


def loaded(store: Store, partition: int) -> ServedModel:
    model = ServedModel("m", store, partition, Outbox())
    model.load()
    return model


def _size(values: dict[str, bytes]) -> int:
    return sum(len(key) + len(value) for key, value in values.items())


def _microseconds(work: Callable[[object], object], items) -> float:
    start = time.process_time()
    for each in items:
        work(each)
    return (time.process_time() - start) / len(items) * 1e6


def _round(models: list[ServedModel], record: tuple[bytes, float]) -> float:
    return _microseconds(lambda model: visit(model, record), models)


def _visits(count: int, seed: int) -> Iterator[list[str]]:
    for window, features in ((1000, 3), (10_000, 3), (1000, 10), (1000, 20), (10_000, 20)):
        story = Story(window, features, seed)
        models = [loaded(story.store, 0) for _ in range(count)]
        _round(models, story.rows(BLOCK_ROWS))
        visits, saves = [], []
        for _ in range(4):
            visits += [
                _round(models, story.rows(VISIT_ROWS)) for _ in range(SAVED_ROWS // VISIT_ROWS)
            ]
            saves.append(_microseconds(ServedModel.take_writes, models))
        block = _round(models, story.rows(BLOCK_ROWS))
        figures = np.median(visits), np.mean(visits), np.median(saves), block
        yield [f"{window:,}", str(features), *(f"{each:,.0f}" for each in figures)]


@contextmanager
def _redis() -> Iterator[RedisStore]:
    with tempfile.TemporaryDirectory() as directory:
        (port,) = free_ports(1)
        server = redis_server(find_redis(lambda _: None), Path(directory), port)
        server.start()
        try:
            with closing(RedisStore(Settings(redis_url=f"redis://{HOST}:{port}/0"))) as store:
                yield store
        finally:
            server.kill()


def _storage(window: int, seed: int) -> Iterator[list[str]]:
    """Each figure is the mean, or for what is held the most, over 20 points of one turn."""
    with _redis() as store:
        cases = (BLOCK_ROWS, SAVED_ROWS, 24, 1)
        figures, places = [], [range(20 * index, 20 * index + 20) for index in range(len(cases))]
        for each_save, partitions in zip(cases, places, strict=True):
            story, step = Story(window, 3, seed), -(-window // 20 // each_save) * each_save
            story.feed(max(2 * window, 4000), each_save)
            story.sent_bytes, held = 0, 0
            for number in partitions:
                story.feed(step, each_save)
                story.copy_to(store, range(number, number + 1))
                held = max(held, story.held_bytes)
            figures.append((held / window, story.sent_bytes / (20 * step)))
        jobs = (
            lambda number: loaded(store, number),
            lambda number: list(Copier(store, number, "m").pages(Listing(None, 0))),
        )
        turns = [[[_microseconds(job, each) for job in jobs] for each in places] for _ in range(7)]
        times = np.min(turns, axis=0)
        for each_save, sizes, (load, copy) in zip(cases, figures, times, strict=True):
            sizes = [f"{each / RAW_ROW_BYTES:.2f}" for each in sizes]
            loading = f"{load:,.0f} ({load / times[0, 0]:.2f})"
            yield [f"{window:,}", f"{each_save:,}", *sizes, loading, f"{copy:,.0f}"]


def _memory(count: int, seed: int) -> Iterator[list[str]]:
    def resident() -> float:
        gc.collect()
        return REGISTRY.get_sample_value("process_resident_memory_bytes")

    kept = []  # so that one case does not take over the memory of another
    for features in (3, 20):
        story = Story(1000, features, seed)
        before, models = resident(), [loaded(story.store, 0) for _ in range(count)]
        for turn in range(25):
            _round(models, story.rows(SAVED_ROWS // 2))
            if turn % 2 == 0:
                _microseconds(ServedModel.take_writes, models)
        grown, told = (resident() - before) / count, models[0].nbytes
        yield [str(features), f"{grown / 1000:,.0f}", f"{told / 1000:,.0f}", f"{told / grown:.2f}"]
        kept += models


def main() -> None:
    parser = argument_parser(__doc__, runs=1)
    parser.add_argument("--models", type=int, default=500)
    parser.add_argument("--only", choices=("memory", "visits", "storage"))
    args = parser.parse_args()
    tune_memory()
    if args.only in (None, "memory"):
        header = ["Features", "Resident", "`nbytes`", "Ratio"]
        print_table("KB a model, with a window of 1,000", header, _memory(args.models, args.seed))
    if args.only in (None, "visits"):
        header = ["Window", "Features", "8 rows, median", "mean", "Saving 240", "1,000 rows"]
        print_table("CPU µs a model", header, _visits(args.models, args.seed))
    if args.only in (None, "storage"):
        header = ["Window", "Rows a save", "Held", "Sent", "Loading", "Copying"]
        rows = (row for window in (1000, 10_000) for row in _storage(window, args.seed))
        print_table("Bytes for each raw byte, and CPU µs with Redis", header, rows)


if __name__ == "__main__":
    main()
