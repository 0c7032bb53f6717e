"""The worker's log, on standard error."""

import logging

from stream_app.settings import Settings


def set_up_logging(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level="WARNING")
    logging.getLogger("stream_app").setLevel(settings.log_level)
    # The clients log each retry. The runtime reports each outage once, with its cause.
    quiet = logging.WARNING if settings.log_level == "DEBUG" else logging.CRITICAL
    for name in ("aiokafka", "kafka"):
        logging.getLogger(name).setLevel(quiet)
    for name in ("faust", "mode", "stream_app.worker.app", "stream_app.worker.feed"):
        logging.getLogger(name).setLevel(min(quiet, logging.ERROR))
