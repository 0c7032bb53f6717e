"""The manual's examples run, its commands parse, and its links and lists are right."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from stream_app.settings import Settings, load_settings
from stream_app.wire import parse
from stream_app.wire.journal import Origin
from stream_app.wire.model_settings import ModelSettings
from tests.compatibility.surface import parser_of

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PARSERS = {
    "observations": parse.parse_observation,
    "candidates": lambda message: parse.parse_candidate(message, Origin("t", "", 0), 0),
    "control": lambda message: parse.parse_control(message, Origin("t", "", 0), 0),
    "decisions": json.loads,
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def pages_with(language):
    found = {path.name: blocks(text, language) for path, text in PAGES.items()}
    return [pytest.param(each, id=name) for name, each in found.items() if each]


@pytest.mark.parametrize("examples", pages_with("python"))
def test_python_examples_run(examples, service, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", "\n".join(examples)],
        env=os.environ | service.environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("examples", pages_with("toml"))
def test_settings_examples_load(examples, tmp_path):
    for example in examples:
        (tmp_path / "s.toml").write_text(example)
        assert load_settings(tmp_path / "s.toml", {}) != Settings()


@pytest.mark.parametrize("topic", PARSERS)
def test_event_examples_fit_their_schema_and_their_parser(topic):
    schema = json.loads((ROOT / f"schemas/{topic}.schema.json").read_text())
    (example,) = blocks(PAGES[ROOT / "docs/events.md"], f"json {topic}")
    for line in example.splitlines():
        jsonschema.validate(json.loads(line), schema)
        assert PARSERS[topic](line.encode())


def test_commands_parse():
    shell = "".join(block for text in PAGES.values() for block in blocks(text, "sh"))
    lines = re.findall(r"^stream-app (.*)", shell, re.M)
    assert len(lines) > 20
    for line in lines:
        command, *arguments = shlex.split(line, comments=True)
        parser_of(command).parse_intermixed_args(arguments)


def test_every_setting_is_listed():
    page = PAGES[ROOT / "docs/settings.md"]
    names = {*Settings.__struct_fields__, *ModelSettings().flat()} - {
        "defaults",
        "models",
        "topics",
    }
    assert sorted(name for name in names if f"`{name}`" not in page) == []


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    def anchors(text):
        headings = re.findall(r"^#+ (.*)", text, re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = (path.parent / target).resolve() if target else path
            assert linked.exists(), f"{path.name}: {target}"
            assert not anchor or anchor in anchors(PAGES[linked]), f"{path.name}: {target}#{anchor}"
        assert path.name == "README.md" or f"(docs/{path.name})" in PAGES[ROOT / "README.md"]
