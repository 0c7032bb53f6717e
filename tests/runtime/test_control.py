from tests.runtime.rig import Rig


def test_a_leak_is_held_until_it_is_released(rig, data):
    (held,) = rig.propose(name="leak", ids=data.ids, values=data.y)
    assert (held["status"], held["wealth"], rig.view["held"]) == ("held", 0.05, ["leak"])
    rig.restart()
    assert rig.order("release", name="leak")["candidates"][0]["status"] == "accepted"
    assert rig.order("release", name="leak")["refused"]
    assert rig.view["held"] == []


def test_the_window_and_the_wealth_can_be_set_only_before_the_first_test(rig):
    assert not rig.order("configure", settings={"window": 800, "payout": 0.01})["refused"]
    rig.restart()
    assert rig.propose(name="a")[0]["rows"] == 800
    for settings in ({"window": 900}, {"initial_wealth": 1}):
        assert rig.order("configure", settings=settings)["refused"]
    assert rig.view["wealth"] == 0.05 + 0.01


def test_a_lower_min_rows_frees_a_pending_candidate(data):
    rig = Rig()
    rig.observe(y=data.y[:200], features={"a": data.a[:200]})
    rig.propose(name="a")
    rig.order("configure", settings={"min_rows": 200})
    assert rig.view["accepted"] == 1


def test_a_paused_model_takes_rows_and_keeps_candidates_pending(rig):
    rig.order("pause")
    rig.observe(y=1, features={"a": 1})
    assert rig.propose(name="a")[0]["reason"] == "The model is paused."
    assert (rig.view["state"], rig.view["rows"], rig.view["tested"]) == ("paused", 1001, 0)
    rig.order("resume")
    assert rig.view["accepted"] == 1


def test_a_reset_is_published_keeps_the_features_and_is_not_repeated(rig):
    rig.propose(names=["a", "noise"])
    assert "Wealth was reset" in rig.order("reset", id="once")["note"]
    assert (rig.view["wealth"], rig.view["selected"][0]["name"]) == (0.05, "a")
    spent = rig.propose(name="noise")[0]["wealth"]
    rig.order("reset", id="once")
    assert rig.view["wealth"] == spent < 0.05


def test_a_deleted_model_leaves_no_rows_and_its_sequence_goes_on(rig):
    rig.observe(id="waits", features={"a": 1})
    rig.propose(name="never")
    rig.order("delete", id="once")
    assert rig.view is None
    assert not any(rig.store.tables[0, f"{kind}:m"] for kind in ("rows", "waiting", "pending"))
    rig.restart(offsets_committed=False)
    rig.settle()
    assert rig.view is None
    rig.observe(y=1)
    rig.propose(name="x")
    assert rig.view["rows"] == 1
    assert [each["sequence"] for each in rig.decisions] == [1, 2, 3, 4]


def test_sources_have_budgets_of_their_own(rig):
    rig.order("configure", settings={"sources": {"ops": 0.5}})
    for source in ("bot", "bot2", None):
        rig.propose(name="noise", source=source)
    accounts = {each["name"]: each for each in rig.view["accounts"]}
    assert (accounts["shared"]["tested"], accounts["ops"]["wealth"]) == (3, 0.025)


def test_a_burst_of_acceptances_gives_one_retrain_event(rig, data):
    rig.order("configure", settings={"retrain_on": "accepted"})
    rig.propose(name="a")
    rig.wait(4)
    rig.propose(name="b", ids=data.ids, values=data.b)
    rig.restart()
    rig.wait(4)
    assert rig.data(rig.topics.retrain) == []
    rig.wait(2)
    rig.wait(100)
    (event,) = rig.data(rig.topics.retrain)
    assert (event["features"], event["added"], event["removed"]) == (["a", "b"], ["a", "b"], [])
    assert event["version"] == rig.view["version"]


def test_a_repeated_delete_spares_the_next_model(rig):
    rig.order("delete", id="once")
    rig.observe(y=1)
    rig.restart()
    rig.order("delete", id="once")
    assert rig.view["rows"] == 1
