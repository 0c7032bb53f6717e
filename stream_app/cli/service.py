"""What the commands that run or reach the service share."""

import argparse
from pathlib import Path

from stream_app.settings import Settings, load_settings


def add_config(parser: argparse.ArgumentParser) -> None:
    """Add the option that says where the service is."""
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="settings in TOML; STREAM_APP_BROKERS, STREAM_APP_REDIS_URL, STREAM_APP_HTTP_PORT "
        "and their like work too",
    )


def settings_of(args: argparse.Namespace) -> Settings:
    """Read the settings from the file given and from the environment."""
    return load_settings(args.config)
