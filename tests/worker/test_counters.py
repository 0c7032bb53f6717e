"""`increase` misses the first event of a series that is born at 1, so each must start at 0."""

import ast
import re
from pathlib import Path

import stream_app
from stream_app.adapters.metrics import Metrics
from stream_app.engine.errors import InputError
from stream_app.runtime.report import NodeReport

ROOT = Path(stream_app.__file__).parent
# Codes of a candidate's answer, which are never a dead letter's reason.
ANSWERS = {"computed", "dropped", "id_in_use", "merged", "name_in_use", "old_algorithm", "repeat"}
ANSWERS |= {"too_many_pending", "contribution_gone", "not_carried", "not_confirmed"}
ANSWERS |= {"no_times", "missing_setting", "duplicate_keys", "not_joined", "no_budget"}


def at_zero(name, label):
    samples = (s for family in Metrics(NodeReport).registry.collect() for s in family.samples)
    return {s.labels[label] for s in samples if s.name == name and s.value == 0}


def words_given_as(*parameters):
    """Give the literal words that the worker's code passes or assigns under such a name."""
    nodes = [
        node
        for folder in ("engine", "wire", "runtime", "adapters", "worker")
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
    ]
    signatures = {"InputError": ["message", "code"], "Outage": ["server"], "Denied": ["server"]}
    signatures["_Dialect"] = ["title", "kind", "extra", "reason"]
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.name != "__init__":
            signatures[node.name] = [each.arg for each in node.args.args if each.arg != "self"]
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    given = [n.value for n in assignments if getattr(n.targets[0], "id", None) == parameters[0]]
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
        arguments = dict(zip(signatures.get(name, ()), call.args, strict=False))
        arguments |= {each.arg: each.value for each in call.keywords if name in signatures}
        given += [arguments[each] for each in parameters if each in arguments]
    return {word for each in given for word in words_in(each)}


def words_in(node):
    if isinstance(node, ast.IfExp):
        return words_in(node.body) + words_in(node.orelse)
    return re.findall(r"^[a-z_]+$", str(node.value)) if isinstance(node, ast.Constant) else []


def test_every_dead_letter_reason_starts_at_zero():
    reasons = words_given_as("code", "reason") - ANSWERS | {InputError("no code").code}
    assert at_zero("stream_app_dead_letters_total", "reason") == reasons


def test_every_server_starts_at_zero():
    # A missing extra pauses a partition as an outage does, and is not counted as one.
    assert at_zero("stream_app_outages_total", "server") == words_given_as("server") - {"extra"}
