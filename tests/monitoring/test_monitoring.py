"""The rules and the Grafana dashboard, on a real Prometheus that scrapes a real worker."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np
import pytest
import yaml

from stream_app.local.ports import HOST, free_ports
from stream_app.local.servers import Server
from tests.service.harness import Service, eventually
from tests.service.receiver import SECRET, Receiver

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deploy/prometheus"
RULES = [
    rule
    for group in yaml.safe_load((FOLDER / "rules.yml").read_text())["groups"]
    for rule in group["rules"]
]
ALERTS = [rule for rule in RULES if "alert" in rule]
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/stream-app.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]


def program(name):
    return shutil.which(name) or pytest.fail(f"{name} is not on PATH; install Prometheus")


def promtool(*arguments, text=None):
    result = subprocess.run(
        [program("promtool"), *arguments], input=text, cwd=FOLDER, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def worker(servers, tmp_path_factory):
    """A worker whose model has a feature, and has scored rows since."""
    variables = {"STREAM_APP_LOG_FORMAT": "json", "STREAM_APP_WEBHOOK_CI_SECRET": SECRET}
    folder = tmp_path_factory.mktemp("scraped")
    with Receiver() as receiver, Service(servers, folder, variables) as service:
        service.environment["STREAM_APP_WEBHOOK_CI_URL"] = receiver.url
        service.start_worker()
        x, error = np.random.default_rng(0).normal(size=(2, 6000))
        service.client.observe("m", (x + error)[:1000], {"x": x[:1000]})
        service.client.propose("m", "x")
        service.client.observe("m", (x + error)[1000:], {"x": x[1000:]})
        eventually(lambda: service.worker.metric("stream_app_usual_error", model="m"))
        yield service.worker


@pytest.fixture(scope="module")
def query(worker, tmp_path_factory):
    folder, (port,) = tmp_path_factory.mktemp("prometheus"), free_ports(1)
    config = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(FOLDER / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"{HOST}:{worker.port}"]}]
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    command = [
        program("prometheus"),
        f"--config.file={folder / 'config.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={HOST}:{port}",
    ]

    def ask(expression):
        url = f"http://{HOST}:{port}/api/v1/query?{urlencode({'query': expression})}"
        with urlopen(url, timeout=10) as response:
            return json.load(response)["data"]["result"]

    server = Server("Prometheus", command, folder / "log", "Server is ready to receive")
    try:
        server.start()
        yield ask
    finally:
        server.kill()


def test_every_panel_has_data_a_unit_and_a_description(query):
    for panel in PANELS:
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert panel["datasource"]["uid"] == "${datasource}"
        for target in panel["targets"]:
            expression = target["expr"].replace("$model", ".+").replace("$__rate_interval", "1m")
            eventually(lambda expression=expression: query(expression))


def test_every_rule_runs_and_names_metrics_that_exist(query):
    for rule in RULES:
        names = re.findall(r"[\w:]*stream_app_[\w:]+|process_\w+", rule["expr"])
        assert names
        for name in names:
            eventually(lambda name=name: query(name))
        assert bool(query(rule["expr"])) == ("record" in rule), rule


def test_the_metrics_follow_prometheus_conventions(worker):
    assert promtool("check", "metrics", text=worker.get("/metrics")[1]) == ""


def test_each_alert_is_tested_firing_and_quiet():
    cases = yaml.safe_load((FOLDER / "rules.test.yml").read_text())["tests"]
    checks = {(c["alertname"], bool(c["exp_alerts"])) for t in cases for c in t["alert_rule_test"]}
    assert checks == {(rule["alert"], fires) for rule in ALERTS for fires in (True, False)}
    assert "SUCCESS" in promtool("check", "config", "prometheus.yml")
    assert "SUCCESS" in promtool("test", "rules", "rules.test.yml")


def test_each_alert_has_its_runbook_entry():
    for rule in ALERTS:
        page, anchor = rule["annotations"]["runbook"].split("#")
        assert anchor == rule["alert"].lower()
        assert f"\n### {rule['alert']}\n" in (ROOT / page).read_text()


def test_each_metric_is_documented(worker):
    names = set(re.findall(r"^# TYPE stream_app_(\w+)", worker.get("/metrics")[1], re.M))
    page = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in names if f"`{name}`" not in page and "_created" not in name] == []


def test_the_log_can_be_json(worker):
    lines = [json.loads(line) for line in worker.log_file.read_text().splitlines()]
    assert {frozenset(line) for line in lines} == {
        frozenset({"time", "level", "logger", "message"})
    }
