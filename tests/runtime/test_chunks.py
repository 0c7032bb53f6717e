"""However rows come and are saved, their chunks are few and small, and open as the same window."""

import numpy as np
import pytest

from stream_app.engine.data.rows import Rows
from stream_app.engine.data.window import Window
from stream_app.runtime.storage import row_chunks
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.runtime.storage.row_chunks import RowChunks
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.packing import pack_integers, pack_rows
from stream_app.wire.state import Chunk

WINDOW, RAW_ROW = 1000, 8 * 11 + 10


class Saver:
    def __init__(self):
        self.store, self.rng = MemoryStore(), np.random.default_rng(0)
        self.lease, self.table = self.store.claim(0, "a"), StoredTable(self.store, 0, "rows")
        self.window, self.chunks = Window(WINDOW), RowChunks(self.table)
        self.values, self.keys, self.sent = self.store.tables[0, "rows"], None, 0

    def write(self, ids, label=True, features=True):
        y, sent, *columns = self.rng.normal(size=(12, len(ids)))
        fields = dict(zip("abcdefghij", columns, strict=True)) if features else {}
        names = [f"row-{each:06}" for each in ids]
        self.window.write(Rows(y if label else y * np.nan, fields, names, sent=sent))

    def save(self):
        self.keys, writes = self.chunks.save(self.window), self.table.take_writes()
        self.sent += sum(len(value) for each in writes for value in each.puts.values())
        self.lease = self.store.commit(self.lease, writes)
        assert len(self.values) == self.keys.count

    def reload(self):
        before, self.chunks = self.window, RowChunks(self.table)
        self.window = self.chunks.load(WINDOW, before.first, before.end, self.keys)
        numbers = np.arange(before.first, before.end)
        assert pack_rows(self.window.export(numbers)) == pack_rows(before.export(numbers))


def append(saver, start, count):
    saver.write(range(start, start + count))


def update(saver, start, count):
    saver.write(saver.rng.integers(WINDOW, size=count), label=False)


def follow_labels(saver, start, count):
    saver.write(range(start, start + count), features=False)
    saver.write(range(max(start - 300, 0), start - 300 + count), label=False)


@pytest.mark.parametrize("each_save", [1, 24, 240])
@pytest.mark.parametrize("feed", [append, update, follow_labels])
def test_chunks_stay_few_and_small(feed, each_save):
    saver = Saver()
    append(saver, 0, WINDOW)
    saver.save()
    saver.sent, starts = 0, range(WINDOW, 2300 if each_save == 1 else 5800, each_save)
    for start in starts:
        feed(saver, start, each_save)
        saver.save()
        assert saver.keys.end - saver.keys.first <= 24
        assert sum(map(len, saver.values.values())) < 2.5 * RAW_ROW * WINDOW
        if saver.rng.random() < each_save / 300:
            saver.reload()
    saver.reload()
    if each_save == 240:
        assert saver.sent < (1.15 if feed is append else 2) * RAW_ROW * each_save * len(starts)


def test_release_1s_chunks_of_one_row_open_and_are_merged_over_some_commits(monkeypatch):
    monkeypatch.setattr(row_chunks, "_SWEPT_BYTES", 100_000)
    saver = Saver()
    append(saver, 0, WINDOW)
    for number in np.arange(WINDOW)[:, None]:
        key = str(number[0])
        chunk = Chunk(pack_integers(number), pack_rows(saver.window.export(number)))
        saver.values[key] = stored.dump(chunk, key)
    saver.reload()
    counts = []
    for start in range(WINDOW, WINDOW + 4):
        append(saver, start, 1)
        saver.save()
        saver.reload()
        counts.append(len(saver.values))
    assert counts[0] >= WINDOW
    assert counts[-1] <= 5


def test_rows_of_changing_fields_and_kinds_open_as_they_were():
    saver = Saver()
    for step in range(120):
        count, start = saver.rng.choice([1, 5, 90, 260]), saver.window.end
        ids = range(start := max(start - saver.rng.choice([0, 0, 400]), 0), start + count)
        saver.write(ids, features=saver.rng.random() < 0.7)
        if step % 9 == 0:
            texts = np.array(["text"] * len(ids[::3]), dtype=object)
            names = [f"row-{each:06}" for each in ids[::3]]
            saver.window.write(Rows(np.ones(len(names)), {"a": texts, "z": texts}, names))
        saver.save()
        if step % 3 == 0:
            saver.reload()
