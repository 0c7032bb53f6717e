"""The manual's examples run, its commands parse, and its links and lists are right."""

import ast
import inspect
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from stream_app.cli import main as cli
from stream_app.cli.main import COMMANDS
from stream_app.settings import Settings, load_settings
from stream_app.wire import parse
from stream_app.wire.journal import Origin
from stream_app.wire.model_settings import ModelSettings
from tests.cli.harness import run
from tests.compatibility.surface import parser_of

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
COMMANDS_PAGE = PAGES[ROOT / "docs/commands.md"]
PARSERS = {
    "observations": parse.parse_observation,
    "candidates": lambda message: parse.parse_candidate(message, Origin("t", "", 0), 0),
    "control": lambda message: parse.parse_control(message, Origin("t", "", 0), 0),
    "decisions": json.loads,
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def pages_with(language):
    return [pytest.param(t, id=path.name) for path, t in PAGES.items() if blocks(t, language)]


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run_and_print_what_is_shown(page, service, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", "\n".join(blocks(page, "python"))],
        env=os.environ | service.environment | {"OMP_NUM_THREADS": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    for shown in re.findall(r"^```python\n(?:(?!```).*\n)*```\n\n```text\n([^`]*)```", page, re.M):
        assert shown in result.stdout


@pytest.mark.parametrize("page", pages_with("toml"))
def test_settings_examples_load(page, tmp_path):
    for example in blocks(page, "toml"):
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


def table_rows(page, heading):
    """Give the cells of each row of the table whose first heading this is."""
    (table,) = re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", page, re.M)
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def flags(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


def documented_commands():
    """Give each command's arguments and flags, as commands.md has them."""
    shared = dict(re.findall(r"The (\w+) options are `(.*?)`", COMMANDS_PAGE, re.S))
    for usages, _, options, needs in table_rows(COMMANDS_PAGE, "Command"):
        named = flags(re.sub(r"(\w+) options", lambda kind: shared[kind[1]], options))
        for usage in re.findall("`(.*?)`", usages):
            command, *arguments = usage.split()
            yield command, arguments, named | (set() if needs == "nothing" else {"--config"})


def real_commands():
    forms = {None: "{}", "?": "[{}]", "*": "[{}...]", "+": "{}..."}
    for command in COMMANDS:
        actions = parser_of(command)._actions
        arguments = [forms[a.nargs].format(a.metavar) for a in actions if not a.option_strings]
        named = {flag for action in actions for flag in action.option_strings}
        yield command, arguments, named - {"-h", "--help"}


def returned_codes(module):
    """Give the numbers that a module's `main` and `run` return, as literals or as constants."""
    for function in ast.parse(inspect.getsource(module)).body:
        if getattr(function, "name", None) in ("main", "run"):
            returns = [node for node in ast.walk(function) if isinstance(node, ast.Return)]
            yield from (code for each in returns for code in outcomes(each.value, module))


def outcomes(node, module):
    match node:
        case ast.Constant(value=int(code)):
            yield code
        case ast.Name(id=name) if isinstance(getattr(module, name, None), int):
            yield getattr(module, name)
        case ast.IfExp():
            yield from outcomes(node.body, module)
            yield from outcomes(node.orelse, module)


def test_each_command_is_listed_with_its_arguments_and_flags():
    assert sorted(documented_commands()) == sorted(real_commands())


@pytest.mark.parametrize("page", ["commands.md", "files.md", "gradient-boosting.md", "running.md"])
def test_flags_in_the_text_exist(page):
    others = {"--help", "--build", "--from-literal"}  # argparse's, Docker's and kubectl's
    real = {flag for _, _, named in real_commands() for flag in named}
    assert flags(PAGES[ROOT / "docs" / page]) - real - others == set()


def test_each_exit_code_is_listed():
    modules = [cli, *map(cli.command_module, COMMANDS)]
    real = {code for module in modules for code in returned_codes(module)}
    real.add(run("reopen", "--no-such-flag").code)
    assert [int(code) for code, _ in table_rows(COMMANDS_PAGE, "Exit code")] == sorted(real)


def test_the_glossary_has_each_status():
    page = PAGES[ROOT / "docs/glossary.md"]
    terms = {term for cell in re.findall(r"^\| (.*?) \|", page, re.M) for term in cell.split(", ")}
    schema = json.loads((ROOT / "schemas/decisions.schema.json").read_text())
    assert set(schema["definitions"]["Answer"]["properties"]["status"]["enum"]) - terms == set()
