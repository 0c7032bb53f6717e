"""Work that is done again only when what it follows from has changed."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class Memo(Generic[_T]):
    """Calls a function, unless its arguments equal the last call's. None of them may be changed.

    Unlike with `lru_cache` they need no hash, and an argument that is the same object costs nothing
    to compare, however large it is.
    """

    __slots__ = ("_arguments", "_function", "_result")

    def __init__(self, function: Callable[..., _T]) -> None:
        self._function = function
        self._arguments: tuple[Any, ...] | None = None

    def __call__(self, *arguments: Any) -> _T:
        if arguments != self._arguments:
            self._result = self._function(*arguments)
        self._arguments = arguments
        return self._result
