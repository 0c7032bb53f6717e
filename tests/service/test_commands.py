"""The commands that reach the service, against a real worker."""

import json
import signal
import subprocess
import sys
import threading
import uuid

import numpy as np
import pytest

from stream_app import Client
from stream_app.local.ports import free_ports
from tests.cli.harness import run, save
from tests.service.harness import eventually

ROWS = 600
RANDOM = np.random.default_rng(0)
X, Z, LATE, NOISE, ERROR = RANDOM.normal(size=(5, ROWS))
HOUR = RANDOM.integers(0, 4, ROWS)
Y = 2 * X + Z**2 + LATE + 2 * np.isin(HOUR, [1, 2]) + ERROR
IDS = [2**63 + row for row in range(ROWS)]


@pytest.fixture(autouse=True)
def _point_at_the_service(service, monkeypatch):
    for name, value in service.environment.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def model():
    return f"m/{uuid.uuid4().hex[:8]}"


@pytest.fixture
def fed(service, model, tmp_path):
    """A model that has all its rows."""
    path = save(tmp_path / "rows.csv", id=IDS, x=X, z=Z, hour=HOUR, noise=NOISE, copy=Y, y=Y)
    sent = run("send", model, path, "--target", "Y", "--id", "id", "--categorical", "hour")
    assert f"Sent {ROWS} rows" in sent.out, sent.err
    service.await_view(model, rows=ROWS)
    return model


def verdicts(*arguments):
    return {answer["name"]: answer["status"] for answer in run(*arguments, "--json").json}


def test_fields_expressions_and_backfills_get_verdicts(service, fed, tmp_path):
    carried = verdicts("propose", fed, "x", "hour", "noise")
    assert carried == {"x": "accepted", "hour": "accepted", "noise": "rejected"}
    assert verdicts("propose", fed, "--expression", "z ** 2", "zz") == {"zz": "accepted"}
    backfill = save(tmp_path / "late.csv", key=IDS[::-1], late=LATE[::-1], flat=[1] * ROWS)
    table = run("propose", fed, "--file", backfill, "--id", "key").out
    assert [line.split()[:2] for line in table.splitlines()[1:]] == [
        ["late", "accepted"],
        ["flat", "skipped"],
    ]

    view = run("status", fed, "--json").json
    assert view == service.view(fed)
    assert [each["name"] for each in view["selected"]] == ["x", "hour", "zz", "late"]
    assert ["late", "100.0%"] in [row.split()[:2] for row in run("status", fed).out.splitlines()]
    assert [fed, "running", "600"] in [row.split()[:3] for row in run("status").out.splitlines()]


def test_a_repeated_event_id_spends_nothing(service, fed):
    first = run("propose", fed, "noise", "--event-id", "once", "--json").json
    assert run("propose", fed, "noise", "--event-id", "once", "--json").json == first
    assert service.view(fed)["tested"] == 1


def test_a_leak_is_held_until_released(fed):
    assert verdicts("propose", fed, "copy") == {"copy": "held"}
    assert "suspected leak: copy" in run("status", fed).out
    assert verdicts("release", fed, "copy") == {"copy": "accepted"}
    assert "'x'" in run("release", fed, "x").refusal


def test_a_check_that_is_pending_at_its_timeout_fails_and_its_rerun_gets_the_verdict(
    service, model
):
    check = ["check", model, "x", "--require", "--event-id=commit"]
    service.client.configure(model, min_rows=ROWS)
    code, out, _ = run(*check, "--timeout=2", "--markdown")
    assert (code, out[:14]) == (3, "### Not passed")
    assert "x waits for rows" in run("why", model, "x").out
    service.client.observe(model, Y, {"x": X})
    assert verdicts(*check) == {"x": "passed"}
    assert "passed      x;" in run("status", model).out
    revised = run(*check, "--expression=2 * x")
    assert (revised.code, "needs a new one" in revised.err) == (3, True)
    assert service.view(model)["tested"] == 1


def test_adopt_takes_only_the_formula_that_was_meant_and_may_fail_its_new_test(fed):
    for name, formula in [("f", "z ** 2"), ("f", "x"), ("twin", "x + noise / 100")]:
        assert run("check", fed, name, "--expression", formula, "--require").code == 0
    assert "was of 'x', not of 'z**2'" in run("adopt", fed, "f", "--expression=z**2").refusal
    adopt = ["adopt", fed, "f", "--expression=(x)", "--require", "--event-id=merge"]
    assert verdicts(*adopt) == verdicts(*adopt) == {"f": "accepted"}
    assert run("adopt", fed, "twin", "--require").code == 3


def test_a_name_in_use_says_how_to_go_on(fed, tmp_path):
    run("propose", fed, "f", "--expression=x")
    backfill = ["--file", save(tmp_path / "f.csv", id=IDS, f=LATE), "--id=id"]
    _, out, err = run("propose", fed, *backfill)
    assert out.splitlines()[1].split()[:2] == ["f", "skipped"]
    assert f"stream-app why {fed} f" in err
    assert "add --replace" in err
    assert verdicts("check", fed, *backfill, "--replace") == {"f": "passed"}
    assert "is selected, and provisional; it has a passed check" in run("why", fed, "f").out
    assert verdicts("propose", fed, "f", "--expression=z ** 2", "--replace") == {"f": "accepted"}


def test_a_transfer_counts_once_and_never_makes_a_model(service, fed):
    for _ in range(2):
        assert run("transfer", fed, "shared", "ana", "--share=0.2", "--event-id=once").code == 0
    service.client.transfer(fed, "ana", "ben", np.float32(1 / 256))
    wealth = {each.name: each.wealth for each in service.reader().status(fed).accounts}
    assert wealth == pytest.approx({"shared": 0.04, "ana": 0.01 - 1 / 256, "ben": 1 / 256})
    assert "has only" in run("transfer", fed, "ben", "ana", "--amount=1").refusal
    assert "no model" in run("transfer", f"{fed}x", "shared", "ana", "--share=1").refusal
    assert f"{fed}x" not in [each.model for each in service.reader().status()]


def test_requests_are_signed_and_the_ledger_is_searched_by_page(service, fed, monkeypatch):
    monkeypatch.setenv("LOGNAME", "login")
    run("propose", fed, "copy", "--ref=PR é&1")
    run("release", fed, "copy", "--by=")
    run("pause", fed, "--by=ops")
    with Client(by="ana", ref="T-1") as client:
        client.control(fed, "resume", ref="")
        client.retire(fed, "copy", by="ben")
        client.configure(fed, min_rows=500, ref="T-2")
        # These travel as Arrow.
        client.propose_many(fed, {"copy": NOISE, "flat": 0 * X}, ids=IDS, check=True)
    entries = service.reader().ledger(fed).entries[::-1]
    assert [(each.action, each.by, each.ref) for each in entries] == [
        ("propose", "login", "PR é&1"),
        ("release", None, None),
        ("pause", "ops", None),
        ("resume", "ana", None),
        ("retire", "ben", "T-1"),
        ("configure", "ana", "T-2"),
        *[("check", "ana", "T-1")] * 2,
    ]
    _, out, err = run("ledger", fed, "--by=ana", "--limit=3")
    assert [line.split()[0] for line in out.splitlines()[1:]] == ["8", "7", "6"]
    older = run("ledger", fed, "--by=ana", *err.split()[-2:], "--json").json
    assert ([each["number"] for each in older["entries"]], older["next"]) == ([4], None)
    assert "held" in run("ledger", fed, "--search=pr E&").out
    assert "from 1 to 1,000" in run("ledger", fed, "--limit=0").refusal
    assert "no model" in run("ledger", f"{fed}x").refusal

    monkeypatch.setattr("stream_app.client.api.LARGEST_LIMIT", 3)
    assert [each["number"] for each in run("why", fed, "copy", "--json").json] == [1, 2, 5, 7]
    assert "did you mean 'copy'" in run("why", fed, "cpy").refusal
    assert "empty" in run("why", fed, "").refusal


def test_labels_join_features_that_were_sent_earlier(service, model, tmp_path):
    run("send", model, save(tmp_path / "features.csv", id=IDS, x=X), "--id", "id")
    service.await_view(model, waiting=ROWS, rows=0)
    assert verdicts("propose", model, "x", "--no-wait") == {"x": "pending"}
    status = run("status", model).out
    assert "600 rows waiting" in status
    assert "pending" in status

    labels = save(tmp_path / "labels.csv", id=IDS[::-1], y=Y[::-1])
    run("send", model, labels, "--id", "id", "--target", "y")
    service.await_view(model, waiting=0, rows=ROWS, joined=ROWS, accepted=1)
    assert "600 in the window, of 600 received" in run("status", model).out


def test_files_with_no_ids_never_overwrite_each_other(service, model, tmp_path):
    path = save(tmp_path / "rows.csv", x=[1, 2, 3], y=[1, "", 3])
    for _ in range(2):
        assert "1 row, left out" in run("send", model, path, "--target", "y").out
    service.await_view(model, rows=4)


def test_the_window_keeps_the_newest_rows_of_a_file_in_reverse(service, model, tmp_path):
    run("configure", model, "window=2")
    path = save(tmp_path / "rows.csv", t=[4, 3, 2, 1], x=[1, 2, "", ""], y=[1, 2, 3, 4])
    run("send", model, path, "--target", "y", "--time", "t")
    service.await_view(model, rows=2, observations=4, featureless=0)


def test_configure(service, fed):
    changes = ["rule=vif", "max_bid=.01", "leak_r2=None", "categorical=a,7", "sources.ops=0.5"]
    assert run("configure", f"{fed}-new", *changes).code == 0
    settings = service.view(f"{fed}-new")["settings"]
    names = ["rule", "max_bid", "leak_r2", "categorical", "sources"]
    assert [settings[name] for name in names] == ["vif", 0.01, None, ["7", "a"], {"ops": 0.5}]
    run("propose", fed, "x")
    assert "wealth" in run("configure", fed, "initial_wealth=0.5").refusal


def test_configure_takes_flags_keeps_names_as_text_and_unsets(service, model):
    def settings(*arguments):
        assert run("configure", model, *arguments).code == 0
        names = ["family", "baseline", "baseline_inputs", "groups", "weight", "min_gain"]
        return [service.view(model)["settings"][name] for name in names]

    flags = ["--family=poisson", "--baseline=2024", "--baseline-inputs=a, 7", "--baseline-inputs=b"]
    chosen = settings(*flags, "--min-gain=1%", "weight=true", "groups=user")
    assert chosen == ["poisson", "2024", ["7", "a", "b"], ["user"], "true", 0.01]
    unset = ["family=", "--baseline=", "--baseline-inputs=", "groups=none", "weight=null"]
    assert settings(*unset, "min_gain=") == ["gaussian", None, [], [], None, 0]


def test_a_feature_is_judged_for_a_deployed_model_and_shipped(service, fed):
    run("configure", fed, "--baseline=score")
    assert "nothing can be tested: `baseline` needs the field 'score'" in run("status", fed).out
    assert f"{fed}: nothing can be tested" in run("status").out
    run("configure", fed, "--baseline=x")
    assert "judged by   baseline x" in run("status", fed).out

    _, status, _, _, *gain = run("propose", fed, "z").out.splitlines()[1].split()[:7]
    assert (status, gain[1], gain[2][-1]) == ("accepted", "to", "%")
    run("configure", fed, "--baseline-inputs=z")
    rows = [line.split()[:7] for line in run("status", fed).out.splitlines()]
    assert ["z", "100.0%", "shipped", *gain, "curve"] in rows
    watched = run("watch", fed, "--only=decisions", "--from-start", "--timeout=2").out
    assert f"({' '.join(gain)})" in watched
    assert "shipped: z" in watched


def test_vectors_are_proposed_as_fields_and_as_backfills(service, model, tmp_path):
    def records(name, **columns):
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / name

    rows = records("rows", id=IDS, y=Y, noise=NOISE, e=np.c_[X, Z].tolist())
    run("send", model, rows, "--target=y", "--id=id", "--vector=e")
    carried = verdicts("propose", model, "noise", "--vector=e", "--event-id=once")
    assert carried == {"noise": "rejected", "e": "accepted"}
    late = records("late", id=IDS, other=NOISE, v=np.c_[LATE, Z**2].tolist())
    backfill = ["--file", late, "--id=id", "--vector=v"]
    assert verdicts("propose", model, "V", *backfill) == {"v": "accepted"}
    assert [each["shape"] for each in service.view(model)["selected"]] == ["vector", "vector"]


def test_send_follows_the_models_family(service, model, tmp_path, monkeypatch):
    kinds = np.array(["bus", "car", "tram"])[np.digitize(X + ERROR, [-1, 1])]
    path = save(tmp_path / "rows.csv", x=X, mode=kinds)
    assert "multinomial" in run("send", model, path, "--target=mode").refusal
    assert "configure" in run("send", model, path, "--target=mode", "--family=multinomial").refusal
    run("configure", model, "--family=multinomial")
    run("send", model, path, "--target=mode")
    # Two of the three classes must not turn into 0 and 1.
    two = save(tmp_path / "two.csv", x=X[kinds != "bus"], mode=kinds[kinds != "bus"])
    run("send", model, two, "--target=mode")
    with monkeypatch.context() as patch:
        patch.setenv("STREAM_APP_HTTP_PORT", str(*free_ports(1)))
        assert run("send", model, two, "--target=mode", "--family=multinomial").code == 0
    assert verdicts("propose", model, "x") == {"x": "accepted"}
    terms = [each["term"] for each in service.view(model)["selected"][0]["estimates"]]
    assert terms == ["x [bus]", "x [car]", "x [tram]"]


def test_send_refuses_a_value_that_the_model_would(model, tmp_path):
    run("configure", model, "--weight=w")
    path = save(tmp_path / "rows.csv", y=[1, 2], w=[1, -1])
    assert "line 3: column 'w': a weight" in run("send", model, path, "--target=y").refusal


def test_status_says_when_bids_are_too_small(fed):
    run("configure", fed, "initial_wealth=1e-30")
    assert "too small to find anything" in run("status", fed).out
    assert f"{fed}: bids have become too small" in run("status").out


def test_status_failures(fed, monkeypatch):
    assert f"did you mean '{fed}'" in run("status", fed.upper()).refusal
    monkeypatch.setenv("STREAM_APP_HTTP_PORT", str(*free_ports(1)))
    assert "no worker answers" in run("status").refusal


def test_watch_leaves_no_thread_behind(service, model):
    before = set(threading.enumerate())
    assert run("watch", model, "--timeout=0.1").code == 0
    eventually(lambda: set(threading.enumerate()) <= before, 10)


@pytest.mark.long
def test_watch_shows_each_kind_of_event_and_ends_on_ctrl_c(service, fed):
    run("configure", fed, "retrain_seconds=0", "retrain_on=accepted")
    command = [sys.executable, "-m", "stream_app", "watch", fed]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--timeout", "30"], **pipes) as watch:
        try:
            assert "watching" in watch.stderr.readline()
            run("propose", fed, "\x1b[2J[red]x", "--expression", "x")
            service.send(service.topics.observations, b"{oops")
            lines = sorted(watch.stdout.readline() for _ in range(3))
        finally:
            watch.send_signal(signal.SIGINT)
        assert (watch.wait(), watch.stderr.read()) == (130, "stream-app: interrupted\n")
    assert lines[0].startswith(f"dead letter: {service.topics.observations}, partition 0")
    assert lines[1].startswith(rf"{fed} #2 accepted: \x1b[2J[red]x")
    assert lines[2].startswith(f"{fed} retrain: version 1")

    again = [*command, "--only", "decisions", "--from-start", "--timeout", "2", "--json"]
    replay = subprocess.run(again, check=True, **pipes).stdout.splitlines()
    assert [json.loads(line)["cause"] for line in replay] == ["control", "candidate"]


def test_inspect_samples_topics_and_spends_nothing(own_service):
    # With no worker, any two topics of this prefix can stand for a user's own.
    own_service.create_topics()
    flights, arrivals = own_service.topics.observations, own_service.topics.candidates
    rows = [{"k": n, "at": "2024-01-01", "w": {"wind": n / 2}, "by": "UA"} for n in range(4)]
    own_service.send(flights, *rows, b"{oops", b"[", {"by": "AA"})
    own_service.send(arrivals, *({"k": n, "delay": 1} for n in (0, 1, 2, 9)), partition=1)
    options = ["--id", "k", "--target", "delay", "--time", "at", "--labels", arrivals]
    by_options = run("inspect", "--topic", flights, *options, "--json").json

    source = by_options["sources"][0]
    assert [(c["name"], c["use"], c["type"]) for c in source["columns"]] == [
        ("k", "id", "category"),
        ("at", "time", "time"),
        ("w.wind", "feature", "number"),
        ("by", "feature", "category"),
    ]
    assert [failure["count"] for failure in source["failures"]] == [2, 1]
    assert "offset 6: the record has no field 'k'" in source["failures"][1]["first"]
    joins = {"model": None, "rows": 4, "joined": 3, "rate": 0.75, "labels_alone": 1}
    assert by_options["joins"] == [joins]

    own_service.configure(
        f'[[topics]]\ntopic = "{flights}"\nmodel = "delay"\nid = "k"\n'
        f'[[topics]]\ntopic = "{arrivals}"\nmodel = "delay"\nid = "k"\ntarget = "delay"\n'
    )
    mapped = run("inspect", "--topic", flights, "--config", own_service.folder / "stream-app.toml")
    assert "Labels of delay: 3 of 4 rows with features have one (75.0%)" in mapped.out
    assert own_service.read(own_service.topics.journal) == []
    assert "no topic 'absent'" in run("inspect", "--topic", "absent").refusal
