"""Stop a model's tests. Its rows still enter, and candidates are pending until it resumes."""

import argparse

from stream_app.cli import orders

add_arguments = orders.add_arguments


def run(args: argparse.Namespace) -> int:
    return orders.send_order(args, "pause")
