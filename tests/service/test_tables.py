"""A table of entities, by the commands, on real servers."""

import numpy as np
import pyarrow.parquet as pq

from tests.cli.harness import run, save


def test_a_file_is_joined_updated_and_gives_new_rows_their_values(service, monkeypatch, tmp_path):
    for name, value in service.environment.items():
        monkeypatch.setenv(name, value)
    rng = np.random.default_rng(0)
    codes, (age, luck) = [f"{n:03}" for n in range(150)], rng.normal(size=(2, 150))
    plan, seen = rng.choice(["basic", "plus"], 150), rng.integers(150, size=900)
    y = (age + 2 * (plan == "plus"))[seen] + rng.normal(size=900)
    features = {"customer": [codes[n] for n in seen]}
    service.client.observe("joined", y, features, times=["2024-02-01"] * 900)
    service.await_view("joined", received=900)

    def ask(command, *more, **columns):
        path = save(tmp_path / "customers.csv", **columns)
        return run(command, "joined", "--file", path, "--on", "customer", "--json", *more)

    assert "Rows 1 and 2 of the table" in ask("propose", customer=[7, 7], age=[1, 2]).refusal
    first = {"customer": codes, "since": ["2024-01-01"] * 150, "age": age, "luck": luck}
    verdicts = ask("propose", "--as-of=since", **first).json
    assert [each["status"] for each in verdicts] == ["accepted", "rejected"]
    assert ask("check", "--id=code", code=codes, plan=plan).json[0]["status"] == "passed"
    service.client.adopt("joined", "plan")
    newer = {"customer": ["007"], "since": ["2024-03-01"], "age": [9]}
    assert ask("propose", "--as-of=since", **newer).json[0]["code"] == "topped_up"

    times = ["2024-03-01", "2024-03-02", "2024-03-03"]
    service.client.observe("joined", [0, 0, 0], {"customer": ["007", "007", 7]}, times=times)
    service.await_view("joined", received=903)
    assert run("dataset", "joined", tmp_path / "rows.parquet").code == 0
    latest = pq.read_table(tmp_path / "rows.parquet")[-3:].to_pydict()
    assert (latest["age"], latest["plan"]) == ([age[7], 9, None], [plan[7], plan[7], None])
    assert "a table, joined on 'customer', as of each row's time" in run("why", "joined", "age").out
