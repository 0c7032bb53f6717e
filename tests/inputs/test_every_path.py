"""One table, sent in every way, gets the same types and verdicts."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_app import Selector
from stream_app.adapters.files import Kind, read_table
from stream_app.client.messages import observation_messages
from stream_app.engine.data.rows import Rows, to_rows
from stream_app.wire.sources import TopicMapping
from tests.runtime.rig import ROOM, Rig

ROWS = 200
START = datetime(2024, 1, 1)


def moment(x):
    return START + timedelta(minutes=round(50_000 * x))


def level(x):
    return ["low", "mid", "hé"][int(np.digitize(x, [-0.4, 0.4]))]


# For each kind of column: its value as Python has it, and the ways in which it is written as text.
KINDS = {
    "number": (lambda x: round(x, 6), [repr, " {} ".format, "{:.6e}".format]),
    "count": (lambda x: round(100 * x), [str, "{}.0".format, "{:+}".format]),
    "flag": (lambda x: x > 0, [str, lambda v: str(v).lower(), lambda v: str(v).upper()]),
    "time": (moment, [str, datetime.isoformat, "{} UTC".format, "{:%d %b %Y %H:%M}".format]),
    "date": (lambda x: moment(x).date(), [str, "{:%Y/%m/%d}".format, "{:%d.%m.%Y}".format]),
    "month": (lambda x: moment(9 * x).date().replace(day=1), ["{:%Y-%m}".format]),
    "duration": (lambda x: moment(x) - START, [str, lambda v: str(pd.Timedelta(v))]),
    "clock": (lambda x: moment((x + 5) / 400).time(), [str, "{:%I:%M %p}".format]),
    "category": (level, [str, " {} ".format]),
}


@st.composite
def tables(draw):
    """Give labels, and the same columns as typed values and as text."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    y, typed, texts = rng.normal(size=ROWS), {}, {}
    for kind in draw(st.lists(st.sampled_from(list(KINDS)), min_size=2, max_size=5, unique=True)):
        make, ways = KINDS[kind]
        write, blank = draw(st.sampled_from(ways)), draw(st.sampled_from(["", " ", "NA", None]))
        x, gaps = rng.normal(size=ROWS), rng.random(ROWS) < draw(st.sampled_from([0, 0.02, 0.2]))
        y += x * draw(st.sampled_from([0, 0.2, 1]))
        typed[kind] = [None if gap else make(v) for v, gap in zip(x.tolist(), gaps, strict=True)]
        texts[kind] = [blank if v is None else write(v) for v in typed[kind]]
    if draw(st.booleans()):
        return (y > 0).tolist(), ["yes" if each > 0 else "No" for each in y], typed, texts
    return y.tolist(), list(map(repr, y.tolist())), typed, texts


def served(names, topic, events, topics=()):
    rig = Rig(topics, disclosure="full", min_rows=100)
    rig.send(topic or rig.topics.observations, *events)
    assert rig.events(rig.topics.dead_letters) == []
    answers = rig.propose(names=names)
    shapes = {each["name"]: each["shape"] for each in rig.view["selected"]}
    return [(each["status"], each["p_value"]) for each in answers], shapes


def sent(names, rows):
    return served(names, None, observation_messages("m", rows, ROOM))


def from_file(names, path):
    table = read_table(path)
    fields = {name: table.field(name) for name in names}
    categories = frozenset(name for name in names if fields[name].kind is Kind.CATEGORY)
    assert categories == {"category"}.intersection(names)
    values = {name: field.values for name, field in fields.items()}
    return sent(names, Rows(table.target("y"), values, categorical=categories))


def in_process(names, y, frame):
    selector = Selector()
    selector.observe(y, frame)
    verdicts = [(str(each.status), each.p_value) for each in selector.propose_fields(names)]
    return verdicts, {each.name: each.shape for each in selector.features}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(tables())
def test_one_table_gets_the_same_types_and_verdicts_on_every_path(tmp_path_factory, table):
    y, labels, typed, texts = table
    names, folder = list(typed), tmp_path_factory.mktemp("table")
    pd.DataFrame({"y": labels, **texts}).to_csv(folder / "csv", index=False)
    pl.DataFrame({"y": y, **typed}).write_parquet(folder / "parquet")
    records = [{name: texts[name][at] for name in names} for at in range(ROWS)]
    pairs = list(zip(labels, records, strict=True))
    mapping = TopicMapping(topic="theirs", model="m", target="y")
    found = {
        "csv": from_file(names, folder / "csv"),
        "parquet": from_file(names, folder / "parquet"),
        "pandas": in_process(names, pd.Series(y), pd.DataFrame(typed)),
        "pandas' text": in_process(names, pd.Series(labels), pd.DataFrame(texts)),
        "polars": in_process(names, pl.Series(y), pl.DataFrame(typed)),
        "polars' text, sent": sent(names, to_rows(labels, pl.DataFrame(texts))),
        "events": served(names, None, [{"model": "m", "y": a, "features": b} for a, b in pairs]),
        "topic": served(
            names, "theirs", [json.dumps({"y": a, **b}).encode() for a, b in pairs], [mapping]
        ),
    }
    verdicts, shapes = found["parquet"]
    assert all((shape == "category") == (name == "category") for name, shape in shapes.items())
    for path, (theirs, their_shapes) in found.items():
        assert their_shapes == shapes, path
        assert [each[0] for each in theirs] == [each[0] for each in verdicts], path
        assert [each[1] for each in theirs] == pytest.approx([v[1] for v in verdicts], rel=1e-6), (
            path
        )
