"""The deployment's files agree with each other and with the code. None of this needs Docker."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stream_app.local.kafka_jars import KAFKA_VERSION
from stream_app.settings import load_settings

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
(IMAGE_EXTRAS,) = re.findall(r"^ARG EXTRAS=(.*)", DOCKERFILE, re.M)


def test_ports_are_published_on_loopback_only():
    hosts = {port.split(":")[0] for service in SERVICES.values() for port in service["ports"]}
    assert hosts == {"127.0.0.1"}


def test_the_worker_has_its_mounted_settings_and_the_kafka_version_that_the_tests_use():
    variables = SERVICES["worker"]["environment"]
    outside, inside, _ = SERVICES["worker"]["volumes"][0].split(":")
    file = ROOT / outside / Path(variables["STREAM_APP_CONFIG"]).relative_to(inside)
    settings = load_settings(file, variables)
    kafka = SERVICES["kafka"]
    assert f"://{settings.brokers}" in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert kafka["image"] == f"apache/kafka:{KAFKA_VERSION}"


def test_default_settings_reach_the_published_ports():
    settings = load_settings(environ={})
    published = {name: service["ports"][0].rsplit(":", 1)[0] for name, service in SERVICES.items()}
    assert published["kafka"] == settings.brokers
    assert published["redis"] in settings.redis_url
    assert published["worker"] == f"{settings.http_host}:{settings.http_port}"


def test_prometheus_scrapes_the_port_that_the_image_serves_without_root():
    (job,) = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())[
        "scrape_configs"
    ]
    service, port = job["static_configs"][0]["targets"][0].split(":")
    last_stage = (ROOT / SERVICES[service]["build"]["dockerfile"]).read_text().split("FROM")[-1]
    assert f"STREAM_APP_HTTP_PORT={port}\n" in last_stage
    assert "\nUSER 10001\n" in last_stage


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    pins = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines()]
    versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    extras = [line for name in IMAGE_EXTRAS.split(",") for line in EXTRAS[name]]
    for needed in map(Requirement, [*PROJECT["dependencies"], *extras]):
        assert versions[canonicalize_name(needed.name)] in needed.specifier


@pytest.mark.parametrize(
    ("extras", "installed"), [(IMAGE_EXTRAS, ".[avro,json-schema,mongodb,msk,protobuf]"), ("", ".")]
)
def test_the_image_installs_the_extras_of_its_build_argument(extras, installed):
    (word,) = re.findall(r'pip install .* \\\n +(".*")', DOCKERFILE)
    shell = ["/bin/sh", "-c", f"printf %s {word}"]
    assert subprocess.check_output(shell, env={"EXTRAS": extras}, text=True) == installed
