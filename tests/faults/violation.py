class Violation(AssertionError):
    """The promise was broken."""


def require(holds, message):
    if not holds:
        raise Violation(message)
