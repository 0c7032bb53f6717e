"""Columns of lists. One that is named as a vector becomes the columns NAME.0, NAME.1 and so on."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from stream_app.adapters.files.raw import Array, Provenance, clean_name, from_values
from stream_app.engine.errors import quoted


def is_vector(name: str, origin: Provenance) -> bool:
    """Tell whether the options name this column as a vector, in any letter case."""
    named = (part for text in origin.options.vector for part in (text, *text.split(",")))
    return clean_name(name).casefold() in {clean_name(each).casefold() for each in named}


def spread(
    name: str, cells: list[Any], lines: Sequence[int], origin: Provenance
) -> dict[str, Array]:
    """Give a column for each place in the lists. An empty list is a missing one."""
    widths = Counter(len(cell) for cell in cells if isinstance(cell, list) and cell)
    if not widths:
        origin.refuse(f"the vector {quoted(name)} has no list of numbers")
    ((width, _),) = widths.most_common(1)
    for cell, line in zip(cells, lines, strict=True):
        if cell not in (None, []) and not (isinstance(cell, list) and len(cell) == width):
            cause = f"is no list of {width:,} numbers, unlike the rest"
            origin.refuse(f"{quoted(cell)} in column {quoted(name)} {cause}", line)
    places = zip(*(cell or [None] * width for cell in cells), strict=True)
    return {f"{name}.{index}": from_values(list(values)) for index, values in enumerate(places)}
