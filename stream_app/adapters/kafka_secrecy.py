"""At DEBUG, the clients log their options and all that they send. This hides credentials."""

import logging

_SIGN_IN = ("SaslAuthenticateRequest", "SaslBytesRequest")


class HiddenText(str):
    """Text that a dictionary's repr does not show."""

    def __repr__(self) -> str:
        return "'***'"


def keep_secrets_out_of_logs() -> None:
    for name in ("aiokafka.conn", "kafka.net.connection", "kafka.protocol.parser"):
        logging.getLogger(name).addFilter(_is_harmless)


def _is_harmless(record: logging.LogRecord) -> bool:
    """Raw bytes are all dropped, since nothing tells a sign-in's from the others."""
    return not any(
        isinstance(each, bytes | bytearray | memoryview) or type(each).__name__.startswith(_SIGN_IN)
        for each in record.args or ()
    )
