from stream_app.runtime.ports import Place
from stream_app.wire import limits
from tests.runtime.rig import Rig


def brief(answers):
    return [(answer["name"], answer["status"], answer["rows"]) for answer in answers]


def test_a_field_waits_for_its_rows_and_is_tested_once(data):
    rig = Rig()
    (waiting,) = rig.propose(id="c", name="a")
    assert (waiting["status"], waiting["bid"], waiting["wealth"]) == ("pending", 0, 0.05)
    for rows in (slice(0, 499), slice(499, 600), slice(600, 1000)):
        rig.observe(y=data.y[rows], features={"a": data.a[rows]})
        rig.restart()
    assert [brief(each["candidates"]) for each in rig.decisions[:2]] == [
        [("a", "pending", 0)],
        [("a", "accepted", 600)],
    ]
    assert rig.view["tested"] == 1


def test_a_misspelt_field_gets_a_hint_and_holds_up_no_other_and_expires(rig):
    answers = rig.propose(names=["nois", "a"])
    assert brief(answers) == [("a", "accepted", 1000), ("nois", "pending", 0)]
    assert "did you mean 'noise'" in answers[1]["reason"]
    rig.wait(86_399)
    assert rig.view["pending_candidates"] == 1
    rig.wait(2)
    (expired,) = rig.decisions[-1]["candidates"]
    assert (expired["name"], expired["status"], expired["code"]) == ("nois", "skipped", "expired")
    assert (rig.view["tested"], rig.view["pending_candidates"]) == (1, 0)


def test_a_backfill_waits_for_all_of_its_rows(data):
    rig = Rig()
    rig.observe(ids=data.ids[:600], y=data.y[:600])
    assert brief(rig.propose(name="b", ids=data.ids, values=data.b)) == [("b", "pending", 600)]
    rig.restart()
    rig.observe(ids=data.ids[600:], y=data.y[600:])
    assert brief(rig.decisions[-1]["candidates"]) == [("b", "accepted", 1000)]


def test_a_backfill_whose_other_rows_never_come_is_tested_on_those_that_did(data):
    rig = Rig()
    rig.observe(ids=data.ids[:600], y=data.y[:600])
    rig.propose(name="b", ids=data.ids, values=data.b)
    rig.wait(29)
    assert rig.view["tested"] == 0
    rig.wait(2)
    assert brief(rig.decisions[-1]["candidates"]) == [("b", "accepted", 600)]


def test_a_backfill_does_not_wait_for_rows_that_have_left(data):
    rig = Rig(window=700)
    rig.observe(ids=data.ids, y=data.y)
    answers = rig.propose(name="b", ids=data.ids[:900], values=data.b[:900])
    assert brief(answers) == [("b", "accepted", 600)]


def test_top_ups_are_one_test_before_acceptance_and_free_after(rig, data):
    def backfill(event_id, rows):
        return rig.propose(id=event_id, name="b", ids=data.ids[rows], values=data.b[rows])

    assert brief(backfill("first", slice(0, 300))) == [("b", "pending", 300)]
    merged, verdict = backfill("second", slice(300, 600))
    assert (merged["code"], rig.decisions[-2]["merged_into"]) == ("merged", "first")
    assert (brief([verdict]), rig.decisions[-1]["candidate_id"]) == (
        [("b", "accepted", 600)],
        "first",
    )
    assert rig.view["selected"][0]["coverage"] == 0.6
    assert backfill("third", slice(600, 700))[0]["code"] == "topped_up"
    rig.restart()
    rig.observe(id=0, y=data.y[0])
    assert (rig.view["selected"][0]["coverage"], rig.view["tested"]) == (0.7, 1)


def test_parts_in_any_order_are_one_test(rig, data):
    for part in (2, 0, 0, 1):
        rows = slice(part, None, 3)
        rig.propose(id="c", name="b", ids=data.ids[rows], values=data.b[rows], part=part, parts=3)
        rig.restart()
    assert [brief(each["candidates"]) for each in rig.decisions] == [[("b", "accepted", 1000)]]


def test_a_backfill_with_a_part_missing_expires_untested(rig, data):
    rig.propose(id="c", name="b", ids=data.ids, values=data.b, parts=2)
    rig.wait(86_401)
    assert rig.decisions[-1]["candidates"][0]["reason"] == "It expired with 1 of its parts missing."
    assert rig.view["tested"] == 0


def test_a_repeat_spends_nothing_and_gets_the_same_bytes_until_the_id_is_forgotten(rig):
    rig.propose(id="c", name="noise")
    rig.restart()
    rig.propose(id="c", name="noise")
    first, again = rig.messages[Place(rig.topics.decisions, 0)]
    assert first.value == again.value
    assert (rig.view["tested"], rig.view["counts"]["repeats"]) == (1, 1)
    rig.wait(7 * 86_400 + 1)
    rig.propose(id="c", name="noise")
    assert rig.view["tested"] == 2


def test_a_repeat_too_large_to_keep_points_to_its_decision(rig, monkeypatch):
    monkeypatch.setattr(limits, "REMEMBERED_ANSWER_BYTES", 10)
    rig.propose(id="c", name="noise")
    (again,) = rig.propose(id="c", name="noise")
    assert again["reason"] == "This event was answered in decision 1, which stands."
    assert rig.view["tested"] == 1


def test_an_id_cannot_be_used_for_another_candidate(rig):
    rig.propose(id="c", name="noise")
    assert rig.propose(id="c", name="a")[0]["code"] == "id_in_use"
    assert rig.view["tested"] == 1


def test_an_accepted_expression_is_computed_for_new_rows(rig, data):
    assert rig.propose(name="twice", expression="2 * a")[0]["status"] == "accepted"
    rig.restart()
    rig.observe(y=data.y, features={"a": data.a})
    assert rig.view["selected"][0]["coverage"] == 1


def test_coverage_falls_when_rows_stop_carrying_a_feature(rig, data):
    rig.propose(name="a")
    rig.observe(y=data.y[:250])
    assert rig.view["selected"][0]["coverage"] == 0.8


def test_a_category_can_be_backfilled_beside_a_number(rig, data):
    side = ["high" if value > 0 else "low" for value in data.b]
    answers = rig.propose(names=["side", "n"], ids=data.ids, values=[side, data.noise])
    assert brief(answers) == [("side", "accepted", 1000), ("n", "rejected", 1000)]


def test_pending_events_are_limited(rig, monkeypatch):
    monkeypatch.setattr(limits, "PENDING_EVENTS", 2)
    codes = [rig.propose(name=name)[0]["code"] for name in ("p", "q", "r", "a")]
    assert codes == ["waiting_for_rows", "waiting_for_rows", "too_many_pending", "significant"]


def test_remembered_ids_are_limited(rig, monkeypatch):
    monkeypatch.setattr(limits, "REMEMBERED_IDS", 3)
    for number in range(10):
        rig.propose(id=number, name="noise")
    assert set(rig.store.tables[0, "remembered:m"]) == {f"candidate:{n}" for n in range(6, 10)}


def test_a_top_up_neither_tests_nor_releases_nor_erases(rig, data):
    rig.propose(name="a")
    rig.propose(name="leak", ids=data.ids, values=data.y)
    before = rig.view
    values = [data.y[:100], [None] * 100]
    answers = rig.propose(names=["leak", "a"], ids=data.ids[:100], values=values)
    assert brief(answers) == [("leak", "skipped", 100), ("a", "skipped", 0)]
    for key in ("wealth", "tested", "held", "selected"):
        assert rig.view[key] == before[key]
    assert rig.view["held"] == ["leak"]


def test_values_for_an_expression_are_refused_alone(rig, data):
    rig.propose(name="twice", expression="2 * a")
    answers = rig.propose(names=["twice", "b"], ids=data.ids, values=[data.a, data.b])
    assert [answer["code"] for answer in answers] == ["name_in_use", "significant"]


def test_a_top_up_of_held_out_rows_alone_is_answered(data):
    rig = Rig(holdout=0.5, min_rows=300)
    rig.observe(ids=data.ids, y=data.y)
    rig.propose(name="b", ids=data.ids, values=data.b)
    codes = {rig.propose(name="b", ids=[n], values=[data.b[n]])[0]["code"] for n in range(20)}
    assert codes == {"topped_up"}


def test_a_merged_events_options_count_and_its_repeat_gets_the_verdict(rig, data):
    rig.propose(id="first", name="leak", ids=data.ids[:300], values=data.y[:300])
    for _ in range(2):
        answers = rig.propose(id="again", name="leak", ids=data.ids, values=data.y, allow_leak=True)
        assert answers[-1]["status"] == "accepted"
    assert rig.view["tested"] == 1


def test_an_expression_may_read_a_selected_one(rig):
    rig.propose(name="twice", expression="2 * a")
    assert brief(rig.propose(name="next", expression="twice * noise")) == [
        ("next", "rejected", 1000)
    ]


def test_values_whose_rows_are_not_there_are_reported(rig, data):
    rig.propose(name="b", ids=[*data.ids, "unlabelled"], values=[*data.b, 1])
    rig.wait(31)
    assert "1 of its values were not kept" in rig.decisions[-1]["candidates"][0]["reason"]


def test_a_category_stays_one_when_its_labels_come_late(data):
    rig, gate = Rig(), [row % 3 for row in data.ids]
    rig.observe(ids=data.ids, features={"gate": gate}, categorical=["gate"])
    rig.restart()
    rig.observe(
        ids=data.ids, y=[noise + (g == 1) for noise, g in zip(data.noise, gate, strict=True)]
    )
    assert rig.propose(name="gate")[0]["status"] == "accepted"
