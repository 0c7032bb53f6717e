"""Dense and sparse fields read alike, and memory follows the values."""

import numpy as np
import pytest

from stream_app import Selector
from stream_app.engine.columns import as_cells, from_cells
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.window import Window
from stream_app.wire.packing import pack_rows, unpack_rows

NAMES = "abcd"


def reloaded(window, chunks):
    newest_first = ((numbers, unpack_rows(packed)) for numbers, packed in reversed(chunks))
    return Window.restore(window.capacity, window.end, frozenset(), newest_first, window.first)


def cells_of(rows):
    """The rule of docs/limits.md, on plain dictionaries."""
    total = (4 + 18) * len(rows) + sum(map(len, rows)) // 8
    for name in NAMES:
        values = [row[name] for row in rows.values() if name in row]
        total += min(len(rows), 2 * len(values))
        if texts := {each for each in values if isinstance(each, str)}:
            size = sum(len(text) * (1 if text.isascii() else 4) for text in texts)
            total += 12 * len(texts) + size // 8 + 3 * sum(type(v) is float for v in values)
    return total


def assert_holds(window, rows, rng):
    assert window.ids == list(rows)
    assert window.names == sorted({name for row in rows.values() for name in row})
    assert window.featureless == sum(not row for row in rows.values())
    some, start = rng.permutation(len(rows))[:3], int(rng.integers(len(rows) + 1))
    for name in NAMES:
        expected = [row.get(name) for row in rows.values()]
        assert as_cells(window.column(name)).tolist() == expected
        assert as_cells(window.values(name, 0, some)).tolist() == [expected[i] for i in some]
        assert as_cells(window.values(name, 0, slice(start, -1))).tolist() == expected[start:-1]
        assert window.count(name) == len(rows) - expected.count(None)


@pytest.mark.parametrize("seed", range(25))
def test_any_history_reads_and_counts_as_plain_rows_do(seed):
    rng = np.random.default_rng(seed)
    window, rows, chunks, made = Window(60), {}, [], 0

    def draw(count, name):
        texts = ["x", "é", f"text {rng.integers(99)}"] if rng.random() < wordy[name] else []
        choices = [*rng.normal(size=3).tolist(), *texts]
        given = rng.random(count) < shares[name]
        return [choices[rng.integers(len(choices))] if each else None for each in given]

    for step in range(120):
        if step % 15 == 0:
            shares = dict(zip(NAMES, rng.choice([0, 0.05, 0.45, 1], 4), strict=True))
            wordy = dict(zip(NAMES, rng.choice([0, 0, 0.5], 4), strict=True))
        if rows and rng.random() < 0.15:
            name, at = rng.choice(list(NAMES)), rng.permutation(len(rows))[: rng.integers(40)]
            values = draw(len(at), name)
            window.set_values(str(name), at, from_cells(values))
            for row, value in zip([[*rows.values()][i] for i in at], values, strict=True):
                row.pop(name, None) if value is None else row.update({str(name): value})
        elif rng.random() < 0.03:
            window.resize(int(rng.integers(20, 90)))
            rows = dict(list(rows.items())[-window.capacity :])
        else:
            count = int(rng.choice([1, 1, 7, 25, 70]))
            back = rng.integers(1, 50, count) * (rng.random(count) < rng.choice([0, 0.5, 1]))
            ids = [str(made + i - int(each)) for i, each in enumerate(back)]
            made += count
            cells = {name: draw(count, name) for name in NAMES if shares[name]}
            window.write(Rows(np.ones(count), {n: from_cells(c) for n, c in cells.items()}, ids))
            for i, row_id in enumerate(ids):
                given = {name: c[i] for name, c in cells.items() if c[i] is not None}
                rows.setdefault(row_id, {}).update(given)
                rows = dict(list(rows.items())[-window.capacity :])
        assert window.most_cells >= cells_of(rows)
        if rng.random() < 0.4:
            chunks += [(n, pack_rows(block)) for n, block in window.blocks(window.take_changed())]
            assert_holds(window, rows, rng)
            if rng.random() < 0.2:
                window = reloaded(window, chunks)
                assert_holds(window, rows, rng)
        if rng.random() < 0.1:
            assert window.count_cells() == cells_of(rows)


@pytest.mark.parametrize("wide_row_first", [True, False])
def test_a_wide_row_costs_its_own_values(wide_row_first):
    window = Window(200_000)
    blocks = [
        Rows(np.ones(1), {f"f{j}": np.ones(1) for j in range(1_000)}),
        Rows(np.ones(199_999), {"x": np.ones(199_999)}),
    ]
    for rows in blocks if wide_row_first else blocks[::-1]:
        window.write(rows)
    assert window.nbytes < 20_000_000
    assert window.count_cells() == 5 * 200_000 + 2 * 1_000


def test_a_fit_on_a_sparse_field_has_the_same_bits_as_on_a_dense_one():
    rng = np.random.default_rng(0)
    x, error = rng.normal(size=(2, 4_000))
    figures = []
    for dense in (True, False):
        selector = Selector(window=4_000)
        # The field begins late, so that whole leaves of the fit have it and others have none.
        selector.observe(x + error, {"x": np.where(np.arange(4_000) < 2_400, np.nan, x)})
        if dense:
            selector.window._fields._make_dense("x")
        assert bool(selector.window.buffers("x")) == dense
        (verdict,) = selector.propose_fields("x")
        figures.append((verdict.status, verdict.p_value, selector.coefficients))
    assert figures[0] == figures[1]
    assert figures[0][0] == "accepted"
