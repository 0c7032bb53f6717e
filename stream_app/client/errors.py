"""What can go wrong between a client and the service. Bad input raises InputError instead."""


class ClientError(Exception):
    """Kafka or the service did not do what was asked. For an event, it says how to retry."""

    may_be_applied = False
    """Whether any of the event may have been applied, or may yet be. If not, none ever is."""
    safe_to_retry = True
    """Whether the same call, with `event_id` as its `id` if there is one, counts only once."""
    event_id: str | None = None
    """The id under which to send a proposal or an order again."""


class SendFailed(ClientError):
    """Kafka did not confirm the event, which does not prove that it is lost."""

    may_be_applied = True


class NoAnswer(ClientError, TimeoutError):
    """The event is in Kafka, and no answer came in time."""

    may_be_applied = True


class ReadFailed(ClientError, OSError):
    """A worker's HTTP port, or Redis for a dataset, gave no answer that can be used."""


class Refused(ClientError):
    """The service refused an order. It remembers the refusal under the order's id."""
