"""The worker's log, on standard error: lines of text, or one JSON object a line."""

import logging

from aiokafka.errors import KafkaError
from pythonjsonlogger.json import JsonFormatter

from stream_app.settings import Settings


def set_up_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    if settings.log_format == "json":
        renamed = {"levelname": "level", "name": "logger"}
        fields = [*renamed, "message"]
        handler.setFormatter(JsonFormatter(fields, rename_fields=renamed, timestamp="time"))
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler], level="WARNING")
    logging.captureWarnings(True)
    logging.getLogger("stream_app").setLevel(settings.log_level)
    # The clients log each retry. The runtime reports each outage once, with its cause.
    quiet = logging.WARNING if settings.log_level == "DEBUG" else logging.CRITICAL
    for name in ("aiokafka", "kafka"):
        logging.getLogger(name).setLevel(quiet)
    for name in ("faust", "mode", "stream_app.worker.app", "stream_app.worker.feed"):
        logging.getLogger(name).setLevel(min(quiet, logging.ERROR))
    logging.getLogger("asyncio").addFilter(_is_no_late_commit)


def _is_no_late_commit(record: logging.LogRecord) -> bool:
    """aiokafka goes on with a commit that was given up, and asyncio would report how it ended."""
    return not (record.exc_info and isinstance(record.exc_info[1], KafkaError))
