import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_app.engine.columns import as_cells
from stream_app.engine.data.rows import to_rows
from stream_app.engine.data.window import Window

ROW = st.tuples(
    st.sampled_from([None, *"abcdefgh"]),
    st.sampled_from([None, 1.0, 2.0, 3.0]),
    st.sampled_from([None, 4.0, 5.0, "x"]),
)


def content(window):
    cells = as_cells(window.column("f")).tolist()
    return list(zip(window.ids, window.y.tolist(), cells, strict=True))


def one_at_a_time(rows, capacity):
    kept = []
    for row_id, y, f in rows:
        at = next((i for i, row in enumerate(kept) if row_id and row[0] == row_id), None)
        if at is not None:
            kept[at] = (row_id, y or kept[at][1], f or kept[at][2])
        elif y is not None:
            kept = [*kept, (row_id, y, f)][-capacity:]
    return kept


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(ROW, min_size=1, max_size=12), max_size=8), st.integers(1, 6))
def test_blocks_equal_single_rows_and_exported_changes_rebuild_the_window(blocks, capacity):
    window, chunks = Window(capacity), []
    for block in blocks:
        ids, y, f = zip(*block, strict=True)
        window.write(to_rows(y, {"f": f}, ids=ids))
        changed = window.take_changed()
        chunks.append((changed, window.export(changed)))

    expected = one_at_a_time([row for block in blocks for row in block], capacity)
    restored = Window.restore(capacity, window.end, frozenset(), reversed(chunks))
    for each in (window, restored):
        assert content(each) == expected
        assert each.names == ["f"] * any(f for _, _, f in expected)
        found = {i for i, at in zip("abcdefgh", each.positions("abcdefgh"), strict=True) if at >= 0}
        assert found == {row_id for row_id, _, _ in expected if row_id}


def test_restoring_without_some_rows_is_refused():
    window = Window(5)
    window.write(to_rows([1, 2, 3]))
    some = np.array([0, 2])
    with pytest.raises(ValueError, match="1 of the window's 3 rows are missing"):
        Window.restore(5, 3, frozenset(), [(some, window.export(some))])


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-01T00:00:02.5Z", "2024-01-01 01:00:00.25+01:00", "2024-01-01T00:00:01"],
        [1704067202.5, 1704067200.25, 1704067201],
        [1704067202500, 1704067200250, "1704067201000"],
        ["2024-01-01T00:00:02.5Z", 1704067200250, 1704067201],
    ],
)
def test_times_in_any_notation_give_the_same_order(times):
    rows = to_rows([1, 2, 3], times=times)
    window = Window(10)
    window.write(rows)
    assert rows.times.tolist() == [1704067202.5, 1704067200.25, 1704067201]
    assert window.time_order().tolist() == [1, 2, 0]


def test_a_row_without_a_time_stays_behind_its_predecessor():
    window = Window(10)
    window.write(to_rows([1, 2, 3, 4], times=[None, 9, math.nan, 5]))
    assert window.time_order().tolist() == [0, 3, 1, 2]


def test_a_compact_iso_date_is_no_number_of_seconds():
    assert to_rows([1, 2], times=["19700102", 19700102]).times.tolist() == [86_400, 19700102]
