"""Replay the journal, and confirm or refute each published decision and retrain event.

It only reads Kafka. The exit code is 0 if all is confirmed, 4 if anything is refuted, and 3 if a
model is older than the journal's start. Audit such a model with --since and an export of it.
"""

import argparse
from contextlib import closing
from pathlib import Path

from threadpoolctl import threadpool_limits

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.cli.service import add_config, settings_of
from stream_app.cli.terminal import progress, say, say_json, say_table
from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.journal.audit import Finding, audit_partition
from stream_app.runtime.journal.layout import check_journal
from stream_app.runtime.journal.transfer import check_export
from stream_app.wire.journal import partition_of

_INCOMPLETE, _REFUTED = 3, 4
_REFUTATIONS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="one model (default: all)")
    parser.add_argument(
        "--since", type=Path, metavar="FILE", help="audit one model from this export of it on"
    )
    parser.add_argument("--json", action="store_true", help="print the findings as a JSON list")
    add_config(parser)


def run(args: argparse.Namespace) -> int:
    settings, model, since = settings_of(args), args.model, None
    if args.since is not None:
        since = check_export(args.since.read_bytes(), str(args.since))
        if model not in (None, since.model):
            raise InputError(f"{args.since} is an export of {quoted(since.model)}")
        model = since.model
    count = settings.partitions
    findings: list[Finding] = []
    # One thread, as in the worker, so that sums are taken in the same order.
    with (
        closing(KafkaLog(settings, patient=True)) as log,
        threadpool_limits(1),
        progress() as report,
    ):
        check_journal(settings, log)
        for number in range(count) if model is None else [partition_of(model, count)]:
            report(f"Replaying journal partition {number}")
            findings += audit_partition(log, settings, number, model, since)
    findings.sort(key=lambda finding: finding.model)
    if args.json:
        say_json(findings)
    elif findings:
        _say_findings(findings)
    else:
        say("Nothing has been published.")
    if any(finding.refuted for finding in findings):
        return _REFUTED
    return _INCOMPLETE if since is None and any(each.unchecked for each in findings) else 0


def _say_findings(findings: list[Finding]) -> None:
    say_table(
        ["model", "confirmed", "refuted", "before the replay's start"],
        (
            [each.model, *(f"{n:,}" for n in (each.confirmed, len(each.refuted), each.unchecked))]
            for each in findings
        ),
    )
    for finding in findings:
        for refutation in finding.refuted[:_REFUTATIONS_SHOWN]:
            say(f"Refuted: {finding.model}: {refutation}")
