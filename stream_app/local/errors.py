"""The error of the local stack."""


class LocalError(RuntimeError):
    """A local server could not be fetched, started or kept running. The message is one line."""
