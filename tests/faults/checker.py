"""Judges a deployment by its topics and its store, real or fake. It trusts no worker.

Only `check_replay` runs the service's own code; the rest counts for itself.
"""

import json
import re
from collections import Counter, defaultdict

import msgspec
import numpy as np

from stream_app.runtime.journal.audit import Replay
from stream_app.runtime.journal.opening import read_head
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Place
from stream_app.runtime.snapshots.topic import SnapshotTopic
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.journal import (
    Imported,
    InPieces,
    JournalPiece,
    Order,
    Origin,
    Record,
    locate,
    sources_of,
)
from stream_app.wire.packing import pack_rows
from stream_app.wire.state import Listing
from tests.faults.ledgers import check_ledgers
from tests.faults.violation import require


def check(log, store, settings, *, earlier=None):
    """Check a settled deployment. `earlier` has the input of topics that were since recreated."""
    inputs = read_inputs(log, settings)
    events = check_outputs(log, settings)
    applied = check_intake(log, settings, inputs, (earlier or {}) | inputs)
    check_answers(applied, events, store, settings)
    tally = check_replay(log, store, settings, events)
    tally += check_ledgers(applied, events, store, settings)
    return tally + Counter(
        inputs=len(inputs),
        pieces=len(read_topic(log, settings.own_topics.journal)) - len([*records(log, settings)]),
        parts=sum(b'"parts":' in m.value for m in read_topic(log, settings.own_topics.decisions)),
        evaluations=sum(bool(each["data"].get("evaluation")) for each in events.values()),
        table_updates=sum(
            b"Gaps filled" in m.value for m in read_topic(log, settings.own_topics.decisions)
        ),
        drifts=sum(each["data"].get("cause") == "drift" for each in events.values()),
        decisions=sum(each["type"].endswith("decision") for each in events.values()),
        **Counter(a["status"] for e in events.values() for a in e["data"].get("candidates", ())),
    )


def places(log, topic):
    return [Place(topic, number) for number in range(log.describe([topic])[topic].partitions)]


def source_places(log, settings):
    own = settings.own_topics
    return [
        p for topic in (own.observations, own.candidates, own.control) for p in places(log, topic)
    ]


def read_topic(log, topic):
    return [m for place in places(log, topic) for m in log.read(place, *log.bounds(place))]


def read_inputs(log, settings):
    """Give each input message by its source partition's key and its offset."""
    inputs = {}
    for place in source_places(log, settings):
        key = Origin(place.topic, log.describe([place.topic])[place.topic].id, place.partition).key
        inputs |= {(key, m.offset): m.value for m in log.read(place, *log.bounds(place))}
    return inputs


def listings(store, settings):
    return {
        name: stored.load(value, Listing, "a listing", name)
        for number in range(settings.partitions)
        for name, value in store.read(number, [tables.LISTINGS])[0].items()
    }


def unsettled(log, store, settings):
    """Name some work that is left, if there is any."""
    try:
        return _unsettled(log, store, settings)
    except stored.FormatError as error:
        return str(error)


def _unsettled(log, store, settings):
    for place in source_places(log, settings):
        mark, end = log.bookmark(place), log.bounds(place)[1]
        if end and (mark is None or mark.offset != end):
            return f"{place} is read up to {mark}, of {end}"
    journal = settings.own_topics.journal
    for number in range(settings.partitions):
        heads, outbox = store.read(number, [tables.HEAD, tables.OUTBOX])
        head, end = read_head(heads), log.bounds(Place(journal, number))[1]
        if head is None or outbox or head.offset != end or head.behind or head.unsaved:
            return f"journal partition {number} has {head}, of {end}, and {len(outbox)} unsent"
        if head.journal_id != log.describe([journal])[journal].id:
            return f"journal partition {number} is of another topic"
    known = listings(store, settings).items()
    return next((f"{name} is due" for name, each in known if each.due or each.restoring), None)


def manifests(log, settings):
    """Give the manifest that counts, for each journal partition that has one."""
    topics = (Place(settings.own_topics.snapshots, n) for n in range(settings.partitions))
    found = {place.partition: SnapshotTopic(log, place).latest() for place in topics}
    return {number: sealed.manifest for number, sealed in found.items() if sealed}


def unsaved(log, store, settings):
    """Name a settled model that is not in a snapshot as it is now."""
    saved = {n: s for each in manifests(log, settings).values() for n, s in each.models.items()}
    for name, listing in listings(store, settings).items():
        if name not in saved or (saved[name].listing.offset != listing.offset and not listing.halt):
            return f"{name} is not in a snapshot"
    return None


def needed(log, settings):
    """Give the first offset that the snapshots need, by journal partition."""
    heads = {number: each.head for number, each in manifests(log, settings).items()}
    journal = settings.own_topics.journal
    return {
        Place(journal, n): min([head.offset, *head.behind.values()]) for n, head in heads.items()
    }


def cut_journal(log, settings):
    for place, first in needed(log, settings).items():
        log.truncate(place, with_pieces(log, place, first))


def with_pieces(log, place, offset):
    """Go back from an offset to the first piece that a record from there on may name."""
    unnamed = {}
    for message in log.read(place, log.bounds(place)[0], offset):
        for entry in stored.load(message.value, Record, "a record").entries:
            if isinstance(entry, JournalPiece):
                unnamed.setdefault(entry.id, message.offset)
            elif isinstance(entry, InPieces | Imported):
                unnamed.pop(entry.id, None)
    return min(unnamed.values(), default=offset)


def records(log, settings):
    """Give the journal's records, with those in pieces joined."""
    pieces = defaultdict(bytes)
    for message in read_topic(log, settings.own_topics.journal):
        record = stored.load(message.value, Record, "a record")
        match record.entries:
            case [JournalPiece() as piece]:
                pieces[piece.id] += piece.content
            case [InPieces() as entry]:
                yield stored.load(pieces.pop(entry.id), Record, "a record in pieces")
            case _:
                yield record


def check_outputs(log, settings):
    """Check ids, sequences and spending. Give the decisions and retrain events by id."""
    own, events = settings.own_topics, {}
    for topic in (own.decisions, own.retrain):
        latest = {}
        for event in _distinct(log, topic):
            model, sequence = event["subject"], event["data"]["sequence"]
            before = latest.get(model)
            expected = before["data"]["sequence"] + 1 if before else 1
            require(sequence == expected, f"{event['id']} of {model} came in place of {expected}")
            if topic == own.decisions and before and _life(before) != _life(event):
                ordered = event["data"]["cause"] in ("control", "import")
                deleted = (before["data"]["note"] or "").startswith("Deleted")
                require(ordered or deleted, f"{model} got a fresh budget unasked: {event['id']}")
            events[event["id"]] = latest[model] = event
    paid = Counter(
        (event["subject"], _life(event), event["data"]["candidate_id"], answer["name"])
        for event in events.values()
        if event["data"].get("cause") == "candidate"
        for answer in event["data"]["candidates"]
        if answer["status"] in ("accepted", "rejected", "passed")
    )
    require(max(paid.values(), default=1) == 1, f"paid more than once: {paid.most_common(1)}")
    return events


def check_intake(log, settings, inputs, ever_sent):
    """Find each input in the journal or the dead letters. Give each model's, once and in order."""
    refused, expired = set(), set()
    for letter in _distinct(log, settings.own_topics.dead_letters):
        if found := re.fullmatch(r"(.+/\d+)/(\d+)(?:-(\d+))?", letter["id"]):
            if found[3] is None:
                refused.add((found[1], int(found[2])))
            else:
                expired.update((found[1], n) for n in range(int(found[2]), int(found[3])))
    applied, journalled, newest = defaultdict(list), set(), {}
    for record in records(log, settings):
        for entry in record.entries if record.origin else ():
            origins, sources = sources_of(entry, record.origin)
            for origin, offset in (locate(origins, at) for at in dict.fromkeys(sources.tolist())):
                position, stream = (origin.key, offset), (origin.key, record.model)
                require(position in ever_sent, f"{position} is journalled, but was never sent")
                if offset > newest.get(stream, -1):
                    newest[stream] = offset
                    applied[record.model].append((entry, json.loads(ever_sent[position])))
                else:
                    require(
                        position in journalled or position in expired, f"{position} was overtaken"
                    )
                journalled.add(position)
    lost = inputs.keys() - journalled - refused - expired
    require(not lost, f"neither journalled nor refused: {sorted(lost)[:5]}")
    require(not refused & journalled, f"journalled and refused: {refused & journalled}")
    return applied


def check_answers(applied, events, store, settings):
    """Each row counted once, each order answered, and each candidate with its verdict."""
    answered = defaultdict(set)
    for event in events.values():
        data = event["data"]
        if data.get("cause") in ("candidate", "control"):
            ended = {each["name"] for each in data["candidates"] if each["status"] != "pending"}
            answered[data["model"], data["cause"], data["candidate_id"]] |= ended
    known = listings(store, settings)
    require(known.keys() >= applied.keys(), f"no state for {applied.keys() - known.keys()}")
    for model, entries in applied.items():
        require(known[model].halt is None, f"{model} is halted: {known[model].halt}")
        rows = 0
        for entry, sent in entries:
            if isinstance(entry, Order):
                require((model, "control", entry.id) in answered, f"{sent} got no answer")
                rows = 0 if entry.action == "delete" else rows
            elif "name" in sent or "names" in sent:
                names = answered.get((model, "candidate", entry.id), set())
                require(names >= set(entry.names), f"{model}'s {entry.id} got no verdict")
            else:
                rows += len(sent["ids"]) if "ids" in sent else 1
        counted = known[model].view.counts.observations if known[model].view else 0
        require(counted == rows, f"{model} counted {counted} rows of {rows}")


def check_replay(log, store, settings, events):
    """Output and final state equal those of one run over the journal with no fault."""
    expected, tally = {}, Counter()
    for number in range(settings.partitions):
        replay = Replay(log, settings, number)
        outputs = [each for each in replay.run() if each.id and each.kind != "dead_letters"]
        expected |= {each.id: json.loads(each.value) for each in outputs}
        for name in replay.listings:
            ours, theirs = content(store, number, name), content(replay.store, number, name)
            for part, value in ours.items():
                require(value == theirs[part], f"{name}'s {part} is {value}, not {theirs[part]}")
            past = ours["selector"]["past"]
            tally.update(aggregates_kept=len(past["tracks"]), tables_kept=len(past["lookups"]))
    for event_id in sorted(expected.keys() | events.keys()):
        ours, theirs = events.get(event_id), expected.get(event_id)
        require(ours == theirs, f"{ours} was published, but a replay gives {theirs}")
    return tally


def content(store, number, name):
    """All that is stored of a model, but for how its rows are cut into chunks."""
    model = ServedModel(name, store, number, [])
    model.load()
    windows = {tables.ROWS: model.selector.window, tables.HELD_OUT: model._holdout.window}
    rows = {kind: pack_rows(w.export(np.arange(w.first, w.end))) for kind, w in windows.items()}
    kinds = [kind for kind in tables.CONTENT_TABLES if kind not in windows]
    contents = store.read(number, [tables.model_table(kind, name) for kind in kinds])
    state = msgspec.to_builtins(model.stored_state())
    del state["chunks"], state["holdout"]["chunks"]
    return {
        **rows,
        **state,
        **{f"table {k}": v for k, v in zip(kinds, contents, strict=True)},
    }


def _distinct(log, topic):
    """Give each event once. Parts are joined as the schemas tell any reader to."""
    contents, parts = {}, defaultdict(dict)
    for message in read_topic(log, topic):
        event = json.loads(message.value)
        if event["id"] not in contents:
            contents[event["id"]] = message.value
            if "parts" not in event:
                yield event
            else:
                held = parts[event["id"].rpartition("#")[0]]
                held[event["part"]] = event
                if len(held) == event["parts"]:
                    yield _joined([held[part] for part in range(len(held))])
        require(contents[event["id"]] == message.value, f"{event['id']} has two contents")


def _joined(parts):
    whole, *rest = parts
    data = whole["data"]
    for each in rest:
        for name, value in each["data"].items():
            if isinstance(value, dict):
                data[name] |= value
            elif isinstance(value, list) or name == "original":
                data[name] += value
            else:
                require(data[name] == value, f"the parts of {whole['id']} differ in {name}")
    del whole["part"], whole["parts"]
    return whole | {"id": whole["id"].rpartition("#")[0]}


def _life(event):
    return event["id"].split("/")[1]
