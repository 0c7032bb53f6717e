"""Delete a model: its rows, features, wealth and pending candidates.

A later event for the same name creates a new model, with new wealth.
"""

import argparse

from stream_app.cli import orders

add_arguments = orders.add_arguments


def run(args: argparse.Namespace) -> int:
    return orders.send_order(args, "delete")
