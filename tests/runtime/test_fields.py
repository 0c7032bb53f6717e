import numpy as np

from stream_app.runtime.directory import Directory
from stream_app.wire.views import FieldView
from tests.runtime.rig import Rig


def listing(rig, model="m"):
    return Directory(rig.store, 1).fields(model)


def test_each_field_has_its_kind_its_coverage_and_its_setting():
    rig = Rig(groups=["shop"], categorical=["zip"])
    features = {
        "size": [1, 2, None, 4],
        "shop": ["a", "b", "a", "b"],
        "zip": [10, 20, 10, 20],
        "hour": [1, 2, 3, 4],
        "day": ["2024-01-01", "2024-01-02", None, None],
        "taste": [[1, 2], [3, 4], [5, 6], [7, 8]],
    }
    rig.observe(y=[1, 2, 3, 4], features=features, categorical=["hour"])
    assert listing(rig).fields == [
        FieldView("day", "number", 0.5),
        FieldView("hour", "category", 1.0),
        FieldView("shop", "category", 1.0, reserved="groups"),
        FieldView("size", "number", 0.75),
        FieldView("taste", "vector", 1.0, width=2),
        FieldView("zip", "category", 1.0),
    ]
    assert listing(rig, "other") is None


def test_a_row_counts_once_as_it_is_now_and_not_after_it_has_left():
    rig = Rig(window=4)
    rig.observe(ids=[1, 2, 3], y=[1, 2, 3], features={"old": [1, None, None], "a": [1, 2, 3]})
    rig.observe(ids=[4, 5], y=[4, 5], features={"a": [4, 5]})
    rig.observe(id=3, features={"late": 1})
    found = listing(rig)
    assert (found.rows, {f.name: f.coverage for f in found.fields}) == (4, {"a": 1, "late": 0.25})


def test_a_large_window_is_judged_by_its_latest_rows():
    rig, ones = Rig(window=50_000), np.ones(6_000).tolist()
    for name in ("first", "second", "third"):
        rig.observe(y=ones, features={name: ones})
    found = listing(rig)
    assert found.rows == 10_000
    assert {each.name: each.coverage for each in found.fields} == {"second": 0.4, "third": 0.6}


def test_a_model_with_no_rows_has_no_fields():
    rig = Rig()
    rig.order("configure", settings={"min_rows": 50})
    assert (listing(rig).fields, listing(rig).rows) == ([], 0)
