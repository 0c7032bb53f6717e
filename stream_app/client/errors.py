"""What can go wrong between a client and the service. Bad input raises InputError instead."""


class ClientError(Exception):
    """Kafka or the service did not do what was asked."""


class SendFailed(ClientError):
    """Kafka did not confirm a message. Sending again is safe for rows and candidates with ids."""


class NoAnswer(ClientError, TimeoutError):
    """The event is in Kafka, and no answer came in time."""


class Refused(ClientError):
    """The service refused an order."""
