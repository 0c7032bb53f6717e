"""The memory that a value's arrays take."""

import numpy as np


def array_bytes(*values: object) -> int:
    """Add up the arrays within values, collections and attributes. Views count their base once."""
    seen: set[int] = set()
    total, waiting = 0, list(values)
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            if isinstance(value.base, np.ndarray):
                waiting.append(value.base)
            else:
                total += value.nbytes
        elif isinstance(value, list | tuple):
            waiting += value
        elif isinstance(value, dict):
            waiting += value.values()
        elif not callable(value):
            waiting += getattr(value, "__dict__", {}).values()
    return total
