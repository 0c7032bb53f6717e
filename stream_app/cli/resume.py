"""Let a paused model test again, or let a halted one retry the record at which it halted."""

import argparse

from stream_app.cli import orders

add_arguments = orders.add_arguments


def run(args: argparse.Namespace) -> int:
    return orders.send_order(args, "resume")
