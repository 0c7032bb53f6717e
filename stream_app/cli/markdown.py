"""A check's verdicts as lines of GitHub's Markdown.

Users' text goes in code spans. Backslashes would stop markup, but only a code span also stops
GitHub from making a mention, a link to an issue or an emoji of it.
"""

import re
from collections import Counter
from collections.abc import Sequence

from stream_app.cli.terminal import figure, printable, span
from stream_app.client import Answer

# GitHub refuses a comment of over 65,536 characters. This leaves room for the heading and formula.
_TABLE_CHARACTERS = 40_000
_NAMES_IN_HEADING = 5
_PLAIN_WORD = re.compile(r"\(?([A-Za-z]+(['-][A-Za-z]+)*|-?\d[\d,.]*(e-\d+)?%?)[).,;:?]*")
_UNTESTED = {
    "pending": "A pending candidate has not been tested yet, so it has not passed.",
    "skipped": "A skipped candidate was not tested, and spent nothing.",
    "held": "A held candidate looks like a leak, and has not passed.",
}


def summary(model: str, answers: Sequence[Answer], expression: str | None) -> list[str]:
    """Those that did not pass come first, so a table that is cut short hides no bad news."""
    counts = Counter(answer.status for answer in answers)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    outcome = "Passed" if counts.keys() == {"passed"} else "Not passed"
    lines = [_heading(outcome, model, [answer.name for answer in answers]), ""]
    if expression is not None:
        lines += [f"Formula: {_code(expression.strip())}", ""]
    lines += ["| Candidate | Verdict | Share of the loss saved | Rows | Bid | Reason |"]
    lines += ["|---|---|---|--:|--:|---|"]
    room = _TABLE_CHARACTERS
    for shown, answer in enumerate(sorted(answers, key=lambda each: each.status == "passed")):
        if (room := room - len(row := _row(answer))) < 0:
            lines += ["", f"{len(answers) - shown:,} more are not shown."]
            break
        lines.append(row)
    notes = [f"{_prose(tally)}."] * (len(answers) > 1)
    notes += [note for status, note in _UNTESTED.items() if status in counts]
    notes += ["What passed is selected only by `stream-app adopt`."] * ("passed" in counts)
    return [*lines, "", *([" ".join(notes), ""] if notes else [])]


def no_verdict(model: str, names: Sequence[str], cause: str) -> list[str]:
    return [_heading("No verdict", model, names), "", f"The check failed: {_prose(cause)}", ""]


def _heading(outcome: str, model: str, names: Sequence[str]) -> str:
    few = 0 < len(names) <= _NAMES_IN_HEADING
    what = ", ".join(map(_code, names)) if few else "candidates"
    return f"### {outcome}: {what} for {_code(model)}"


def _row(answer: Answer) -> str:
    cells = [_code(answer.name), _prose(answer.status), span(answer.gain_interval)]
    cells += [f"{answer.rows:,}", figure(answer.bid), _prose(answer.reason)]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _prose(text: str) -> str:
    """Give the service's sentences, which may quote users' text anywhere."""
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else _code(word) for word in text.split())


def _code(text: str) -> str:
    text = printable(text) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * (text != text.strip("` "))
    return f"{fence}{padding}{text}{padding}{fence}"
