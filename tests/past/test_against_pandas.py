"""A table's values equal those of pandas' merge and merge_asof, however rows and updates come."""

import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from stream_app import Selector
from stream_app.client import proposing
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from tests.past.loop import cuts
from tests.runtime.rig import ROOM, Rig

pytestmark = pytest.mark.usefixtures("small_pages")
QUICK = settings(deadline=None, derandomize=True, phases=[Phase.generate])
CASES = st.integers(0, 2**16), st.booleans()
OPTIONS = {"test": "paper", "window": 400, "leak_r2": None}
START, FIRST, ROWS = 1_700_000_000, 400, 600
NAMES, FIELDS = ["age", "plan", "taste"], ["age", "plan", "taste.0", "taste.1"]
KEYS = [*map(str, range(12)), "007", "07", "7.5", "ann", "Ann", "Zoë", str(2**63), str(2**63 + 1)]


def spelled(rng, keys):
    """Write each key in any of the ways that mean it."""
    ways = {key: [key, f" {key}"] for key in KEYS}
    for key in (*KEYS[:12], *KEYS[-2:]):
        ways[key] += [int(key)] + [float(key), f"{key}.0"] * (len(key) < 3)
    return [None if pd.isna(key) else ways[key][rng.integers(len(ways[key]))] for key in keys]


def make_table(rng, versioned, count):
    versions = rng.integers(1, 5, count) if versioned else 1
    table = pd.DataFrame({"key": np.repeat(rng.choice(KEYS, count, replace=False), versions)})
    table["from"] = START + 10 * rng.integers(-20, 30, len(table)) * versioned
    table["age"], table["taste.0"], table["taste.1"] = rng.normal(size=(3, len(table)))
    table["plan"] = rng.choice(["basic", "plus", "3"], len(table))
    for names in (["age"], ["plan"], FIELDS[2:]):
        table.loc[rng.random(len(table)) < 0.1, names] = np.nan
    return table.drop_duplicates(["key", "from"]).sample(frac=1, random_state=rng)


def as_proposed(rng, table, versioned):
    columns = {"key": spelled(rng, table["key"]), "taste": table[FIELDS[2:]].to_numpy()}
    columns |= {name: table[name] for name in ("from", "age", "plan")}
    return columns, "from" if versioned else None


class Oracle:
    """Knows each row's values from the table as it was when the row came, and then its gaps."""

    def __init__(self, rng, versioned):
        self.versioned, self.table = versioned, make_table(rng, versioned, 17)
        times = START + 10 * (np.arange(ROWS) // 20 - rng.integers(0, 6, ROWS))
        keys = rng.choice(np.array([*KEYS, None]), ROWS)
        self.rows = pd.DataFrame({"key": pd.array(keys, "str"), "time": times})
        self.keys, self.values = spelled(rng, keys), self._join(self.rows).iloc[:0]
        first = self._join(self.rows)
        effect = first[["age", "taste.0"]].sum(axis=1) + 2 * (first["plan"] == "plus")
        self.y = (effect + 0.1 * rng.normal(size=ROWS)).tolist()

    def arrive(self, numbers):
        if new := sorted(set(numbers).difference(self.values.index)):
            self.values = pd.concat([self.values, self._join(self.rows.loc[new])])

    def update(self, table):
        both = pd.concat([self.table, table])
        self.table = both.drop_duplicates(["key", "from"], keep="last")
        self.values = self.values.fillna(self._join(self.rows.loc[self.values.index]))

    def check(self, *windows):
        for window in windows:
            expected = self.values.reindex(list(map(int, window.ids)))
            for field in FIELDS:
                found = pd.Series(window.column(field)).replace(3.0, "3")
                assert found.fillna(-9).tolist() == expected[field].fillna(-9).tolist(), field

    def _join(self, rows):
        rows, table = rows.reset_index().sort_values("time"), self.table.sort_values("from")
        if self.versioned:
            times = {"left_on": "time", "right_on": "from", "allow_exact_matches": False}
            joined = pd.merge_asof(rows, table, by="key", **times)
        else:
            joined = rows.merge(table, on="key", how="left", validate="many_to_one")
        return joined.set_index("index").sort_index()[FIELDS].astype({"plan": object})


@settings(max_examples=10, parent=QUICK)
@given(*CASES)
def test_a_selector_in_any_blocks_across_updates_and_restarts(seed, versioned):
    rng = np.random.default_rng(seed)
    oracle, selector = Oracle(rng, versioned), Selector(**OPTIONS)

    def observe(part):
        features, times = {"key": oracle.keys[part]}, oracle.rows["time"][part]
        selector.observe(oracle.y[part], features, ids=range(ROWS)[part], times=times)
        oracle.arrive(range(ROWS)[part])

    def propose(table):
        columns, as_of = as_proposed(rng, table, versioned)
        return selector.propose(columns, NAMES, on="key", as_of=as_of).code.tolist()

    observe(slice(FIRST))
    assert propose(oracle.table) == ["significant"] * 3
    wealth = selector.wealth
    for number, part in enumerate(cuts(rng, ROWS - FIRST)):
        observe(slice(FIRST + part.start, FIRST + part.stop))
        oracle.check(selector.window)
        if number % 2:
            oracle.update(table := make_table(rng, versioned, rng.integers(1, 9)))
            assert propose(table) == ["topped_up"] * 3
        if number % 3:
            window = copy.deepcopy(selector.window)
            selector = Selector.restore(selector.snapshot(), window, selector.past.pages)
    oracle.check(selector.window)
    assert selector.wealth == wealth


def event_list(rng, oracle):
    """Give each row's events in the order in which they come: whole, or in two or three parts."""
    timed = []
    for number, (key, time) in enumerate(zip(oracle.keys, oracle.rows["time"], strict=True)):
        keyed, label = {"features": {"key": key}}, {"y": oracle.y[number]}
        whole = {"time": time} | keyed
        other_key = {"features": {"key": "ann" if key is not None else None}}
        plans = (
            [(0, whole | label)],
            [(0, whole), (rng.choice([1.5, 40.5]), label)],
            [(-1.5, label | {"time": time}), (0, keyed)],
            [(-2.5, keyed), (0, {"time": time}), (3.5, label)],
            [(0, whole | label), (0.5, other_key), (0.6, keyed)],
        )
        for delay, event in plans[rng.integers(len(plans))]:
            completes = delay == 0 or (delay == -2.5 and not oracle.versioned)
            timed.append((number + delay, number if completes else None, {"id": number} | event))
    return sorted(timed, key=lambda each: each[0])


@settings(max_examples=6, parent=QUICK)
@given(*CASES)
def test_the_service_with_late_labels_a_holdout_updates_and_restarts(seed, versioned):
    rng = np.random.default_rng(seed)
    oracle, rig = Oracle(rng, versioned), Rig(**OPTIONS, holdout=0.2, min_rows=30)
    events = event_list(rng, oracle)

    def send(start, stop):
        some = [each for each in events if start <= each[0] < stop]
        rig.send(rig.topics.observations, *({"model": "m", **event} for *_, event in some))
        oracle.arrive([number for _, number, _ in some if number is not None])

    def propose(table):
        columns, as_of = as_proposed(rng, table, versioned)
        header = proposing.header("m", None, None, False)
        (event,) = proposing.table(header, columns, NAMES, None, "key", as_of)(ROOM)
        rig.send(rig.topics.candidates, *event.messages)
        return [each["code"] for each in rig.decisions[-1]["candidates"]]

    def check():
        model = ServedModel("m", rig.store, 0, Outbox())
        model.load()
        oracle.check(*(windows := (model.selector.window, model._holdout.window)))
        return sum(map(len, windows))

    send(-9, FIRST)
    assert propose(oracle.table) == ["significant"] * 3
    for number, part in enumerate(cuts(rng, ROWS - FIRST)):
        send(FIRST + part.start, FIRST + part.stop)
        if number % 2:
            oracle.update(table := make_table(rng, versioned, rng.integers(1, 9)))
            assert propose(table) == ["topped_up"] * 3
        if number % 3:
            rig.restart()
        check()
    send(ROWS, 2 * ROWS)
    assert check() > 450
    assert rig.events(rig.topics.dead_letters) == []
