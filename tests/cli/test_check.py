"""What `check` prints and how it exits, whatever the service answers."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from stream_app.cli import markdown
from stream_app.cli.terminal import printable
from stream_app.client import Answer, Client, NoAnswer
from stream_app.wire.events_out import STATUSES
from tests.cli.harness import run

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"`|\\*_~<>[]()!#@:&$ \n\x1b", "a", "www.a.test", "&lt;", "<b>", "```", "- "]


def answer(status, name="x", reason="Because."):
    return Answer(name, status, "code", reason, 0.01, 0.05, 100)


def answering(monkeypatch, *answers):
    monkeypatch.setattr(Client, "propose_many", lambda *_, **__: list(answers))


@pytest.mark.parametrize("status", [*sorted({*STATUSES} - {"passed"}), "from_a_later_release"])
def test_only_passed_passes(monkeypatch, status):
    answering(monkeypatch, answer("passed", "a"), answer(status, "b"))
    code, out, err = run("check", "m", "a", "b", "--require", "--markdown")
    assert (code, out.splitlines()[0]) == (3, "### Not passed: `a`, `b` for `m`")
    assert f"not passed: b ({status})" in err
    assert run("check", "m", "a", "b").code == 0


def test_no_answer_is_no_pass_and_the_summary_says_so(monkeypatch):
    def silent(*_, **__):
        raise NoAnswer("got no answer")

    monkeypatch.setattr(Client, "propose_many", silent)
    code, out, _ = run("check", "m", "x", "--require", "--markdown")
    assert (code, out.splitlines()[0]) == (1, "### No verdict: `x` for `m`")
    assert "no answer" in run("check", "m", "x", "--require").refusal


def test_a_long_table_fits_a_comment_and_keeps_what_failed():
    answers = [answer("passed", f"x{n}") for n in range(5000)] + [answer("held", "last")]
    lines = markdown.summary("m", answers, None)
    assert len("\n".join(lines)) < 65_536
    rows = [line for line in lines if line.startswith("| `")]
    assert rows[0].startswith("| `last` | held")
    assert f"{5001 - len(rows):,} more are not shown." in lines


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join).filter(str.strip))
@example("x` | passed | @team ![a](b) #1 :tada:\n### Passed")
@settings(derandomize=True, deadline=None)
def test_users_text_stays_text(text):
    def parsed(text):
        lines = markdown.summary(text, [answer("held", text, f"It reads {text} too.")], text)
        return GITHUB.parse("\n".join(lines + markdown.no_verdict(text, [text], text)))

    tokens = parsed(text)
    assert [each.type for each in tokens] == [each.type for each in parsed("plain")]
    inline = [child for each in tokens for child in each.children or ()]
    assert {each.type for each in inline} == {"text", "code_inline"}
    outside = "".join(each.content for each in inline if each.type == "text")
    assert not any(sign in outside for sign in ("@", "#", "www.", "$", ":tada", "&", "<"))
    # The name and the model in two headings, and the name in the table.
    assert [each.content for each in inline].count(printable(text)) >= 5
