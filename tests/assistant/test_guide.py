"""What the server teaches is what the engine does."""

import re
import subprocess
import sys

import pytest

from stream_app.assistant import guide
from stream_app.engine.errors import InputError
from stream_app.engine.expression import parse_expression
from stream_app.engine.operations import AGGREGATES
from stream_app.engine.verdicts import Status
from tests.cli.harness import run

FORMS = [form for forms in guide.EXAMPLES.values() for form in forms]
FORMS += [f"{name}(a)" for name in guide.LIKE_LOG.split()]
FORMS += [f'{name}(a, over="1h")' for name in AGGREGATES]


def test_every_example_parses_and_every_function_has_one():
    for form in FORMS:
        parse_expression(form)
    with pytest.raises(InputError) as refusal:
        parse_expression("nonesuch(a)")
    known = set(re.findall(r"\w+", str(refusal.value).partition("the functions are")[2]))
    assert set(re.findall(r"(\w+)\(", " ".join(FORMS))) == known


def test_every_status_has_advice():
    assert set(guide.ADVICE) == set(map(str, Status))


def test_the_texts_are_short_enough_for_assistants_that_cut_them():
    assert max(map(len, (guide.INSTRUCTIONS, guide.CHECK, guide.PROPOSE))) <= 2_000


@pytest.mark.parametrize("source", ["shared", "revisit", ""])
def test_the_source_must_be_one_that_can_have_its_own_account(source):
    assert re.search("not an assistant's own|is empty", run("mcp", "--source", source).refusal)


def test_without_the_extra_it_names_what_to_install():
    program = (
        "import sys; sys.modules['mcp'] = None; from stream_app.cli.main import main; "
        "sys.exit(main(['mcp']))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "pip install 'stream-app[mcp]'" in done.stderr
