import json
import os
import subprocess
import sys

from tests.cli.harness import run

MAPPED = "[[topics]]\ntopic = '{}'\nmodel = 'm'\ntarget = 'y'\n"


def topics(tmp_path, toml, *arguments):
    (tmp_path / "s.toml").write_text(toml)
    return run("topics", "--config", tmp_path / "s.toml", *arguments)


def operations(printed, role, name):
    return [acl["operation"] for acl in printed["acls"][role] if acl["name"] == name]


def test_the_acls_follow_the_settings(tmp_path):
    toml = "topic_prefix = 'p'\njournal_days = 2\n" + MAPPED.format("flights")
    printed = topics(tmp_path, toml, "--json").json
    assert operations(printed, "worker", "p.journal") == [
        "Read",
        "Write",
        "DescribeConfigs",
        "Create",
    ]
    assert (
        operations(printed, "worker", "flights") == operations(printed, "worker", "p") == ["Read"]
    )
    assert operations(printed, "producer", "p.control") == []
    (journal,) = [topic for topic in printed["topics"] if topic["name"] == "p.journal"]
    assert journal["advised"]["retention.ms"] == "172800000"
    assert "topic flights" in topics(tmp_path, toml).out
    assert "Create" not in topics(tmp_path, "create_topics = false\n" + toml).out


def test_the_script_passes_odd_text_on_unchanged(tmp_path):
    principal = """User:CN=O'Neil, OU="a b" $(echo c);`echo d`"""
    script = topics(tmp_path, "", "--commands", "--analyst", principal).out
    for tool in (tmp_path / "kafka-topics.sh", tmp_path / "kafka-acls.sh"):
        tool.write_text(
            f"#!{sys.executable} -SI\nimport json, sys; print(json.dumps(sys.argv[1:]))"
        )
        tool.chmod(0o700)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    said = subprocess.check_output(["sh", "-c", script, "sh", "a b"], env=path, text=True)
    calls = [json.loads(line) for line in said.splitlines()]
    assert {call[-1] for call in calls} == {"a b"}
    assert sum(f"--allow-principal={principal}" in call for call in calls) == 5


def test_text_that_would_widen_an_acl_or_forge_a_line_is_refused(tmp_path):
    assert "Kafka does not allow" in topics(tmp_path, MAPPED.format("*"), "--commands").refusal
    assert "User:alice" in topics(tmp_path, "", "--worker", "User:a\nb").refusal
