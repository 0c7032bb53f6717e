"""One meaning for a text, in a file, a frame or a live model."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from stream_app import InputError, Selector
from stream_app.engine.batch import select
from stream_app.engine.columns import to_time
from stream_app.engine.spelling import unmistakable
from tests.cli.harness import run

DAY = 86_400
WIDE = {ord(each): ord(each) + 0xFEE0 for each in "-.0123456789"}


def days(a):
    return pd.Timestamp("2024-03-01") + pd.to_timedelta(np.round(40 * a), "D")


def spans(a):
    return pd.to_timedelta(np.round(43_200 + 7_200 * a), "s")


def clocks(a, form):
    return (pd.Timestamp("2024-03-01") + spans(a)).strftime(form)


def months(a):
    return pd.PeriodIndex.from_ordinals(np.round(650 + 20 * a).astype(int), freq="M")


def with_blank(a, blank):
    return [blank, *(f"{each:.4f}" for each in a[1:])]


# How `a` is written, and how much of the number that is read makes one unit of `a`.
WRITTEN = {
    "a space": (lambda a: with_blank(a, " "), 1),
    "None": (lambda a: with_blank(a, "None"), 1),
    "a padded NA": (lambda a: with_blank(a, " NA "), 1),
    "a spreadsheet's error": (lambda a: with_blank(a, "#DIV/0!"), 1),
    "wide digits": (lambda a: [f"{each:.4f}".translate(WIDE) for each in a], 1),
    "dollars": (lambda a: [f"${5000 + 1000 * each:,.2f}" for each in a], 1000),
    "per cent": (lambda a: [f"{10 * each:.2f}%" for each in a], 0.1),
    "decimal commas": (lambda a: [f"{each:.4f}".replace(".", ",") for each in a], 1),
    "ISO dates": (lambda a: days(a).strftime("%Y-%m-%d"), 40 * DAY),
    "dates and NaT": (lambda a: ["NaT", *days(a).strftime("%Y-%m-%d")[1:]], 40 * DAY),
    "times in UTC": (lambda a: days(a).strftime("%Y-%m-%d 06:00:00 UTC"), 40 * DAY),
    "dates and dotted clocks": (lambda a: days(a).strftime("%Y-%m-%d 18.00.00"), 40 * DAY),
    "day first": (lambda a: days(a).strftime("%d/%m/%Y"), 40 * DAY),
    "month first": (lambda a: days(a).strftime("%m/%d/%Y"), 40 * DAY),
    "months' names": (lambda a: days(a).strftime("%d %b %Y"), 40 * DAY),
    "months": (lambda a: months(a).strftime("%Y-%m"), 20 * 30.44 * DAY),
    "named months": (lambda a: months(a).strftime("%b %Y"), 20 * 30.44 * DAY),
    "pandas' durations": (lambda a: spans(a).astype(str), 7_200),
    "ISO durations": (lambda a: [each.isoformat() for each in spans(a)], 7_200),
    "hours and minutes": (lambda a: clocks(a, "%Hh %Mm"), 7_200),
    "clocks": (lambda a: clocks(a, "%H:%M"), 7_200),
    "clocks of twelve hours": (lambda a: clocks(a, "%I:%M:%S %p"), 7_200),
    "dotted clocks": (lambda a: clocks(a, "%H.%M.%S"), 7_200),
    "dotted hours": (lambda a: clocks(a + 0.25, "%H.00.00"), 7_200),
}


@pytest.mark.parametrize("written", WRITTEN)
def test_a_file_a_frame_and_a_live_model_read_it_alike(frame, tmp_path, written):
    write, unit = WRITTEN[written]
    texts = frame.assign(a=list(write(frame["a"].to_numpy())))
    found = select(texts["y"], texts[["a", "z"]])
    assert found.shapes == {"a": "line"}
    assert found.coefficients["a"] * unit == pytest.approx(2, abs=0.15)
    assert np.corrcoef(found.predict(texts), frame["y"])[0, 1] > 0.85

    texts.to_csv(path := tmp_path / "texts.csv", index=False)
    result = run("select", str(path), "--target", "y", "--json")
    assert json.loads(result.out)["coefficients"] == pytest.approx(found.coefficients, rel=1e-9)

    live = Selector()
    live.observe(texts["y"][:300], texts[["a", "z"]][:300])
    live.propose_fields(["a", "z"])
    live.observe(texts["y"][300:], texts[["a", "z"]][300:])
    assert live.confirmed == ["a"]
    assert live.coefficients == pytest.approx(found.coefficients, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2024Q2", datetime(2024, 4, 1, tzinfo=UTC).timestamp()),
        ("2024-W05", datetime(2024, 1, 29, tzinfo=UTC).timestamp()),
        ("31.01.2024 6:30 PM", datetime(2024, 1, 31, 18, 30, tzinfo=UTC).timestamp()),
        (
            "2024-01-31T18:30:00.5+01:00",
            datetime(2024, 1, 31, 17, 30, tzinfo=UTC).timestamp() + 0.5,
        ),
        ("-1 days +23:00:00", -3_600),
        ("-1 day, 23:00:00", -3_600),
        ("-0:30:00", -1_800),
        ("26:30:00", 95_400),
        ("12:00 AM", 0),
        ("18:30:00+01:00", 63_000),
        ("-PT1.5S", -1.5),
        ("3 days", 3 * DAY),
        ("15 min", 900),
        ("TRUE", 1),
    ],
)
def test_what_a_text_spells(text, seconds):
    assert unmistakable(text) == seconds


@pytest.mark.parametrize(
    "text",
    [
        "5m",
        "1990s",
        "3d",
        "2.12.10",
        "3 apples",
        "1234-05",
        "2024-13",
        "10:75",
        "P",
        "P1",
        "01/02/2024",
        "yes",
        "1.2.3",
    ],
)
def test_what_spells_nothing_on_its_own(text):
    assert np.isnan(unmistakable(text))


def test_each_guess_is_told_and_can_be_overridden(frame):
    texts = {"month": list(months(frame["a"] / 10).strftime("%Y-%m"))}
    guessed = select(frame["y"], texts)
    assert "was read as times" in guessed.verdicts[0].reason
    assert "categorical" in guessed.verdicts[0].reason
    declared = select(frame["y"], texts, categorical="month")
    assert "month=2024-05" in declared.coefficients


@pytest.mark.parametrize("texts", [("01/02/2024", "02/01/2024"), ("1,500", "2,250")])
def test_text_with_two_meanings_is_not_guessed(frame, texts):
    found = select(frame["y"], {"a": np.where(frame["a"] > 0, *texts)})
    assert found.shapes == {"a": "category"}
    assert "can be read in two ways" in found.verdicts[0].reason


def test_the_word_that_makes_a_category_of_dates_is_named(frame):
    found = select(
        frame["y"], {"a": [*days(frame["a"].to_numpy() / 20).strftime("%Y-%m-%d")[1:], "soon"]}
    )
    assert "because it holds the text 'soon'" in found.verdicts[0].reason


def test_a_stray_among_dotted_clocks_is_named_in_a_file(frame, tmp_path):
    written = frame.assign(a=["25.61.00", *clocks(frame["a"].to_numpy(), "%H.00.00")[1:]])
    written.to_csv(path := tmp_path / "clocks.csv", index=False)
    result = run("select", str(path), "--target", "y")
    assert "line 2: '25.61.00' in column 'a' is not a time of day" in result.err


def test_ids_made_of_digits_get_the_note(frame, rng):
    live = Selector()
    live.observe(frame["y"], {"zip": (codes := [f"{n:05}" for n in rng.integers(20, size=600)])})
    for verdicts in (select(frame["y"], {"zip": codes}).verdicts, live.propose_fields("zip")):
        assert "was read as a number" in verdicts[0].reason
        assert "categorical" in verdicts[0].reason


def test_padding_and_composed_accents_make_no_new_level(frame):
    spellings = np.array(["café", " café", "cafe\u0301\xa0"])[np.arange(600) % 3]
    found = select(frame["y"], {"a": np.where(frame["a"] < 0.5, "tea", spellings)})
    assert list(found.coefficients) == ["a=café", "a is other"]


def test_a_blank_erases_nothing(frame):
    live, ids = Selector(), list(range(600))
    live.observe(frame["y"], frame[["a"]], ids=ids)
    live.observe([" "], {"a": [" "]}, ids=[0])
    assert (live.values("a")[0], live.window.y[0]) == (frame["a"][0], frame["y"][0])


def test_expressions_read_text_in_the_same_way(frame):
    live, start = Selector(), pd.Timestamp("2024-03-01")
    flags = np.where(frame["z"] > 0, "True", "false")
    ends = list(days(frame["a"].to_numpy()).strftime("%Y-%m-%d"))
    live.observe(frame["y"], {"start": [start] * 600, "end": ends, "flag": flags})
    live.propose_expression("length", "(end - start) / 86400 * (flag == true or not flag)")
    assert live.coefficients["length"] == pytest.approx(2 / 40, rel=0.1)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_labels_that_say_yes_and_no(frame, family):
    words = np.array([["No", "no", "FALSE"], ["yes", "Yes ", "true"]])
    classes = (frame["y"] > 0).to_numpy().astype(int)
    written, plain = Selector(family=family), Selector(family=family)
    for selector, y in ((written, words[classes, np.arange(600) % 3]), (plain, classes)):
        selector.observe(y, frame[["a"]])
        selector.propose_fields("a")
    assert written.coefficients == pytest.approx(plain.coefficients)
    assert plain.selected == ["a"]
    assert len(written.dataset()["target"].unique()) == 2


def test_a_rows_time_may_be_written_as_in_a_file():
    moment = datetime(2024, 1, 31, 18, tzinfo=UTC).timestamp()
    written = ["2024-01-31 18:00:00 UTC", "2024/01/31 18:00", "31 Jan 2024 6:00 PM", "20240131T18"]
    assert {to_time(each) for each in written} == {moment}
    with pytest.raises(InputError, match="year first"):
        to_time("01/02/2024")


def test_algorithm_1_reads_as_release_1_did_and_its_levels_outlast_a_move(frame):
    levels = np.where(frame["a"] > 0, " high", " low")
    live = Selector(algorithm=1)
    live.observe(frame["y"][:300], {"a": levels[:300], "day": ["2024-03-01", "2024-03-02"] * 150})
    assert "read as a category" in live.propose_fields(["day", "a"])[0].reason
    with pytest.raises(InputError, match="not 'yes'"):
        live.observe(["yes"])
    live.reconfigure(Selector(algorithm=2).settings)
    live.observe(frame["y"][300:], {"a": levels[300:]})
    assert live.confirmed == ["a"]
    assert live.coefficients["a is other"] == 0
