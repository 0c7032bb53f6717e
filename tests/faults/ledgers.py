"""Holds each model's ledger, as the API pages through it, against what was sent and published."""

import json
from collections import Counter
from datetime import datetime

import msgspec

from stream_app.runtime.directory import Directory
from stream_app.runtime.model import ledger_shelf
from stream_app.wire.journal import Order, Proposed
from stream_app.wire.ledger import LedgerQuery
from tests.faults.violation import require

_ROUTINE = ("rejected", "skipped", "pending", "refused")


def check_ledgers(applied, events, store, settings):
    directory, tally = Directory(store, settings.partitions), Counter()
    for view in directory.models():
        model = view.model
        expected = dict(enumerate(_expected(model, applied[model], events), 1))
        found, page = _whole(directory, model)
        require(list(found) == sorted(found, reverse=True), f"{model}'s ledger is out of order")
        for number, entry in found.items():
            wanted = expected.get(number, {"number": None})
            require(wanted.items() <= entry.items(), f"{model}'s ledger has {entry}, not {wanted}")
            if entry["status"] not in _ROUTINE:
                tally[f"entries of {entry['action']}"] += 1
                tally["entries of replacements"] += entry["code"] == "replaced"
        lost = [expected[number] for number in expected.keys() - found.keys()]
        require(len(lost) == page.forgotten, f"{model}'s ledger lacks {lost}, and says {page}")
        late = [each for each in lost if each["time"] > page.forgotten_until]
        require(not late, f"{model}'s ledger lacks {late}, after {page.forgotten_until}")
        for shelf, kept in ledger_shelf.RETENTION.items():
            routine = shelf == "routine"
            own = [n for n, each in expected.items() if (each["status"] in _ROUTINE) == routine]
            require(found.keys() >= set(own[-kept.entries :]), f"{model}'s ledger dropped too much")
        tally += Counter({"entries checked": len(found), "entries forgotten": len(lost)})
    return tally


def _whole(directory, model):
    found, before = {}, None
    while True:
        page = directory.ledger(model, LedgerQuery(before=before, limit=17))
        for entry in json.loads(msgspec.json.encode(page.entries)):
            require(entry["number"] not in found, f"{model}'s ledger repeats {entry}")
            found[entry["number"]] = entry | {"time": round(entry["time"], 3)}
        if (before := page.next) is None:
            return found, page


def _expected(model, applied, events):
    """Give the entries of the model's latest life, as far as an outsider can know them."""
    causes = {Proposed: "candidate", Order: "control"}
    sent = {(causes[type(e)], e.id): fields for e, fields in applied if type(e) in causes}
    own = [e for e in events.values() if e["subject"] == model and "cause" in e["data"]]
    lives = [each["id"].split("/")[1] for each in own]
    for event in (each for each, life in zip(own, lives, strict=True) if life == lives[-1]):
        data, time = event["data"], datetime.fromisoformat(event["time"]).timestamp()
        request = sent.get((data["cause"], data["candidate_id"]), {})
        common = {"time": round(time, 3), "sequence": data["sequence"]}
        if request:
            action = request.get("action", "check" if request.get("check") else "propose")
            common |= {"action": action, "event_id": data["candidate_id"]}
            common |= {key: request.get(key) for key in ("by", "ref")}
        if data["cause"] == "candidate":
            common |= {key: request.get(key) for key in ("source", "expression", "on")}
            common |= {"replace": request.get("replace", False), "as_of": "as_of" in request}
        yield from (common | each for each in data["candidates"] if each["code"] != "repeat")
        if not data["candidates"] and request.get("action") not in (None, "evaluate", "delete"):
            status = "refused" if data["refused"] else "done"
            yield common | {"name": request.get("name", ""), "status": status}
