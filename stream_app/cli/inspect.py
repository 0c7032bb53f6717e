"""Show how a file or a topic would be read: types, failures and how many labels join.

  stream-app inspect flights.csv --id flight --target arr_delay --labels labels.csv
  stream-app inspect --topic flights --config stream-app.toml
  stream-app inspect --topic flights --id flight --target arr_delay --labels arrivals

A topic that the settings map is read as they say, with the other topics of its models. For any
other, the formats of keys and values are recognised. The mapping to use is printed. Nothing is
sent, and no wealth is spent.
"""

import argparse

from stream_app.cli import own_model, reading
from stream_app.cli.service import add_config, settings_of
from stream_app.cli.survey import Join, Source, survey_files
from stream_app.cli.terminal import counted, say, say_json, say_table
from stream_app.engine.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help=reading.FILE_HELP)
    add(
        "--topic", metavar="TOPIC", help="sample the newest messages of a topic, in place of a file"
    )
    add("--limit", type=int, default=10_000, metavar="N", help="messages (default: %(default)s)")
    add("--target", metavar="COLUMN", help="the labels")
    add("--id", metavar="COLUMN", help="row ids")
    add("--labels", metavar="SOURCE", help="another file or topic, which has the --id and --target")
    reading.add_role_options(parser)
    add("--json", action="store_true", help="print JSON")
    add_config(parser)
    own_model.add_options(parser, "COLUMN", tests=False)
    reading.add_reading_options(parser)


def run(args: argparse.Namespace) -> None:
    if (args.file is None) == (args.topic is None):
        raise InputError("name a FILE or a --topic, and not both")
    if args.labels is not None and None in (args.id, args.target):
        raise InputError("--labels needs --id and --target")
    if args.topic is not None and (args.vector or own_model.given(args)):
        raise InputError("--vector and a model's settings go with a FILE, not a --topic")
    if args.limit < 1:
        raise InputError("--limit must be at least 1")
    if args.topic is None:
        sources, joins = survey_files(args)
    else:
        # Kafka's client is slow to import, and a file does not need it.
        from stream_app.cli.survey_topics import say_topic, survey_topics

        sources, joins = survey_topics(args, settings_of(args))
    if args.json:
        say_json({"sources": sources, "joins": joins})
        return
    for source in sources:
        _say_source(source, "row" if args.topic is None else "message")
        if args.topic is not None:
            say_topic(source)
        say()
    for join in joins:
        _say_join(join)


def _say_source(source: Source, unit: str) -> None:
    say(f"{source.name}: {counted(source.rows, unit)}")
    if source.columns:
        say_table(
            ["column", "use", "type", "missing", "distinct", "example"],
            (
                [c.name, c.use, c.type, f"{c.missing:,}", f"{c.distinct:,}", c.example]
                for c in source.columns
            ),
        )
    for note in source.notes:
        say(f"Note: {note}")
    for failure in source.failures:
        say(f"Failed: {failure.first}" + f" ({failure.count - 1:,} more)" * (failure.count > 1))


def _say_join(join: Join) -> None:
    rate = "" if join.rate is None else f" ({join.rate:.1%})"
    say(
        f"Labels{f' of {join.model}' if join.model else ''}: {join.joined:,} of "
        f"{counted(join.rows, 'row')} with features have one{rate}, and "
        f"{counted(join.labels_alone, 'label')} found no features."
    )
