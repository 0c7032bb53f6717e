"""Events that are cut into parts, and joined again."""

import json
from unittest.mock import patch

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_app.wire import parts
from stream_app.wire.events_out import Answer, DeadLetter, Decision, Retrain, envelope, read_event

TEXT = st.text(max_size=12)
NAMES = st.lists(TEXT, max_size=8)
NUMBER = st.floats(allow_nan=False, allow_infinity=False)
ANSWERS = st.builds(Answer, TEXT, TEXT, TEXT, TEXT, NUMBER, NUMBER, st.integers(0, 10**6))
EVENTS = st.one_of(
    st.builds(Decision, cause=TEXT, candidates=st.lists(ANSWERS, max_size=9), wealth=NUMBER),
    st.builds(Retrain, features=NAMES, added=NAMES, expressions=st.dictionaries(TEXT, TEXT)),
    st.builds(DeadLetter, original=st.binary(max_size=400)),
)


def encoded(data, event_id="a#1/7"):
    return msgspec.json.encode(envelope(data, event_id, 1.5, "m"))


def joined(messages):
    joiner = parts.Joiner()
    return [whole for each in enumerate(messages) if (whole := joiner.add(*each))]


def decision(count):
    answers = [Answer(f"x{n}", "rejected", "weak", "é" * 100, 0.1, 0.2, 5) for n in range(count)]
    fields = {"model": "m", "sequence": 7, "cause": "candidate", "candidate_id": "c", "wealth": 0.2}
    return Decision(candidates=answers, **fields)


@settings(derandomize=True, deadline=None)
@given(EVENTS, st.integers(4, 300), st.randoms(use_true_random=False))
def test_parts_are_valid_events_and_join_to_the_same_bytes_in_any_order(data, size, random):
    with patch.object(parts, "_PART_BYTES", size):
        cut = parts.split_event(encoded(data))
    assert len({read_event(each, type(data)).id for each in cut}) == len(cut)
    if len(cut) > 1:
        *early, last = random.sample(cut, len(cut))
        assert [value for _, value in joined([*early, *early, last])] == [encoded(data)]


def test_an_event_counts_only_when_whole_and_others_pass_it():
    whole, other = encoded(decision(3000)), encoded(decision(1), "other")
    cut = parts.split_event(whole)
    assert len(cut) > 2
    assert max(map(len, cut)) < 256 * 1024 - 2048
    assert joined([*cut[:-1], other, b"junk"]) == [(len(cut) - 1, other), (len(cut), b"junk")]
    assert joined([other, *cut[:2], *cut]) == [(0, other), (3, whole)]


def test_parts_that_are_not_ours_pass_as_they_are():
    odd = [json.dumps({"id": "a#0", "part": n, "parts": 2, "data": 5}).encode() for n in (7, 0, 1)]
    assert joined(odd) == [(0, odd[0]), (2, odd[2])]
