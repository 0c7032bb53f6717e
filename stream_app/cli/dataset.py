"""Write a running model's window to a Parquet file: id, time, target and each selected feature.

It has no held-out row. Weights, groups, and the baseline with its inputs come too, where the model
has them. The file appears whole or not at all, and only its owner may read it.
"""

import argparse
from pathlib import Path

import pyarrow.parquet as pq

from stream_app.cli.private_file import private_file
from stream_app.cli.service import add_config, settings_of
from stream_app.cli.terminal import counted, say, warn
from stream_app.client.dataset import read_dataset
from stream_app.engine.dataset import facts_of
from stream_app.engine.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model's name")
    parser.add_argument("file", type=Path, metavar="FILE", help="the .parquet file to write")
    add_config(parser)


def run(args: argparse.Namespace) -> None:
    settings = settings_of(args)
    if args.file.suffix.lower() not in (".parquet", ".pq"):
        raise InputError(f"{args.file}: a dataset is Parquet, so end its name with .parquet")
    with private_file(args.file) as file:
        table = read_dataset(settings, args.model)
        pq.write_table(table, file)
    facts = facts_of(table)
    if facts["halted"]:
        warn(f"the model is halted, so the file may lack its latest rows: {facts['halted']}")
    for role in ("id", "time", "target"):
        if facts[role] != role:
            warn(f"a field is named {role}, so the rows' own {role} is the column {facts[role]}")
    held = f"{counted(len(table), 'row')} and {counted(len(facts['features']), 'feature')}"
    say(f"{args.model}: wrote {held} of version {facts['version']} to {args.file}")
