"""The error for input that cannot be used, and the wording that such errors share."""

import reprlib

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the place.

    `code` is one word from a small fixed set, fit for a metric label.
    """

    def __init__(self, message: str, code: str = "invalid") -> None:
        super().__init__(message)
        self.code = code


def quoted(value: object) -> str:
    """Show a user's value in a message: quoted, short, and free of control characters."""
    return _SHORT.repr(value)
