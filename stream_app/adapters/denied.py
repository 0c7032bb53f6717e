"""The outage that will not pass by itself."""

from stream_app.runtime.ports import Outage


class Denied(Outage):
    """Kafka is there, and refuses these settings. A running worker waits; a starting one stops."""
