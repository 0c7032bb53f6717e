"""Give a model its initial wealth again, and publish that.

The bound on false discoveries then covers later tests only. A running model keeps its rows and
features. A halted one starts anew, with none and with the workers' default settings.
"""

import argparse

from stream_app.cli import orders

add_arguments = orders.add_arguments


def run(args: argparse.Namespace) -> int:
    return orders.send_order(args, "reset")
