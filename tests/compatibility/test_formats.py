"""What any release stored must open whole in this one."""

import pytest

from stream_app.runtime.journal.transfer import append_import
from stream_app.runtime.ports import Place
from stream_app.runtime.storage import tables
from stream_app.wire.stored import FORMAT_VERSION
from tests.compatibility.alike import assert_alike
from tests.compatibility.sample import FOLDER, make_sample, read_sample
from tests.runtime.rig import Rig

KEPT = ("state", "rows", "tested", "accepted", "confirmed", "held", "waiting")


@pytest.fixture(params=[*sorted(path.name for path in FOLDER.glob("format-*")), "today's"])
def sample(request):
    return make_sample() if request.param == "today's" else read_sample(FOLDER / request.param)


def assert_same_model(view, expected):
    assert {key: view[key] for key in KEPT} == {key: expected[key] for key in KEPT}
    assert view["wealth"] == pytest.approx(expected["wealth"], rel=1e-12)
    for listed in ("selected", "pending"):
        for now, then in zip(view[listed], expected[listed], strict=True):
            assert {key: now[key] for key in then} == then


def assert_goes_on(rig, sample):
    rig.now = sample.view["updated"]
    rig.order("configure", id="load it")
    assert_same_model(rig.view, sample.view)
    rig.observe(id="waits", y=3)
    assert (rig.view["waiting"], rig.view["counts"]["joined"]) == (0, 1)
    rig.propose(id="fields", names=["a", "gate"])
    assert rig.view["counts"]["repeats"] == 1
    assert rig.propose(id="more", name="later", ids=["z"], values=[2])[0]["code"] == "merged"
    assert rig.order("evaluate", id="again")["evaluation"]["rows"] == sample.view["holdout"]["rows"]


def test_each_earlier_format_has_a_sample():
    assert all((FOLDER / f"format-{n}.msgpack.xz").exists() for n in range(1, FORMAT_VERSION))


def test_todays_sample_has_every_table():
    kinds = {name.split(":")[0] for name in make_sample().tables}
    assert kinds >= {tables.HEAD, tables.LISTINGS, tables.STATES, *tables.CONTENT_TABLES}


def test_stored_state_opens_and_goes_on(sample):
    rig = Rig()
    for topic, messages in sample.topics.items():
        rig.messages[Place(topic, 0)] = messages
    for name, values in sample.tables.items():
        rig.store.tables[0, name] = values
        rig.store.ranks[0, name] = sample.ranks.get(name, {})
    rig.input_topic_id = "recreated"
    assert_goes_on(rig, sample)


def test_an_export_imports_and_goes_on(sample):
    rig = Rig()
    rig.input_topic_id = "elsewhere"
    append_import(rig, rig.settings, "m", sample.export, import_id="i", replace=False)
    assert_goes_on(rig, sample)


def test_the_journal_replays_to_the_published_verdicts(sample):
    rig, published = Rig(), Rig()
    rig.messages[Place(rig.topics.journal, 0)] = sample.topics[rig.topics.journal]
    published.messages[Place(rig.topics.decisions, 0)] = sample.topics[rig.topics.decisions]
    rig.now = sample.view["updated"]
    rig.settle()
    assert_alike(rig.decisions, published.decisions)
    assert_same_model(rig.view, sample.view)
