"""Which expressions are tried: a first batch, and more from each feature that is accepted.

An idea depends on the target only through what has been accepted, and that was paid for.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, combinations, islice, product, zip_longest

from stream_app.engine.columns import Floats
from stream_app.engine.config import SelectorSettings
from stream_app.engine.explore.ingredients import (
    DAY,
    HOUR,
    MINUTE,
    Ingredients,
    LikelyKey,
    Quantity,
)
from stream_app.engine.explore.writing import cell_text, field_text, less, span_text
from stream_app.engine.expression import MAX_LENGTH, parse_expression
from stream_app.engine.operations import Aggregate, FieldName

_MOST_OF_A_KIND = 1_200
_MOST_OPERANDS = 12
_MOST_PARTNERS = 12
_MOST_OFFSETS = 2
_RUN = 100
# Two numbers are subtracted only if their spreads are within this factor.
_ALIKE = 4
_YEAR = 365 * DAY
# A part of a date: its function, how many values it has, the first, and its period.
_CYCLES = (("hour", 24, 0, DAY), ("weekday", 7, 1, 7 * DAY), ("month", 12, 1, _YEAR))


class Inventor:
    def __init__(self, ingredients: Ingredients, settings: SelectorSettings) -> None:
        self._stock, self._settings = ingredients, settings
        self._accepted: list[Quantity] = []
        self._offsets: list[Quantity] = []
        self._inventions: list[Quantity] = []
        self._flags: list[str] = []

    def note_field(self, name: str) -> Iterator[str]:
        """Take a field for accepted, and give the ideas that it adds to the first batch."""
        if name in self._stock.categories:
            self._flags += (flags := self._stock.flags(name))
            numbers = self._accepted[:_MOST_PARTNERS]
            return (f"{flag} * {each.text}" for flag, each in product(flags, numbers))
        if (found := self._stock.numbers.get(name)) is None:
            return iter(())
        self._accepted.append(found)
        if self._settings.family == "gaussian" and self._stock.is_part_of_target(name):
            self._offsets.append(found)
        return iter([f"{flag} * {found.text}" for flag in self._flags[: 2 * _MOST_PARTNERS]])

    def note_invention(self, text: str, values: Floats) -> Iterator[str]:
        """Take an invention for accepted, and give the ideas that build on it."""
        expression = parse_expression(text)
        is_call = text.endswith(")") and text.partition("(")[0].isidentifier() and _is_one(text)
        if (found := Quantity.of(text if is_call else f"({text})", values)) is None:
            return
        yield from _curves(found)
        for other in (*self._ranked[:_MOST_PARTNERS], *self._inventions[:_MOST_PARTNERS]):
            yield from _products_and_ratios(found, other)
        self._inventions.append(found)
        yield from (f"{flag} * {found.text}" for flag in self._flags[:_MOST_PARTNERS])
        if isinstance(expression.root, FieldName) and expression.aggregates:
            yield from self._relatives(text, expression.aggregates[0])
        elif not expression.aggregates:
            for key in self._stock.keys:
                yield from (_over("mean", text, key, span) for span in key.spans[::-3])

    def first_batch(self) -> Iterator[str]:
        """The kinds take turns, the quickest first, so that each is tried if time runs out."""
        numbers = self._ranked
        kinds = (
            chain.from_iterable(_pair(a, b) for a, b in _pairs(numbers)),
            chain(self._dates(), self._frequencies(), *map(_curves, numbers)),
            self._aggregates(),
        )
        runs = (_runs(islice(kind, _MOST_OF_A_KIND)) for kind in kinds)
        return chain.from_iterable(chain.from_iterable(zip_longest(*runs, fillvalue=[])))

    @property
    def _ranked(self) -> list[Quantity]:
        """The fields that hold numbers: the accepted ones first."""
        return list(dict.fromkeys([*self._accepted, *self._stock.numbers.values()]))

    def _labels(self) -> list[str]:
        """Operands that read past labels, where the settings say when those were known."""
        settings = self._settings
        unknown = settings.label_time is None and settings.label_delay is None
        if unknown or settings.family == "multinomial":
            return []
        residual = ["residual()"] * (settings.baseline is not None)
        return [
            *residual,
            "target()",
            *(f"target() - {each.text}" for each in self._offsets[:_MOST_OFFSETS]),
        ]

    def _aggregates(self) -> Iterator[str]:
        labels, numbers = self._labels(), self._ranked[:_MOST_OPERANDS]
        for key in self._stock.keys:
            others = [each for each in numbers if each.text not in map(field_text, key.fields)]
            for span in key.spans:
                yield _over("count", "", key, span)
                yield from (_over("mean", each, key, span) for each in labels)
                for each in others:
                    yield (mean := _over("mean", each.text, key, span))
                    if key.fields and span in key.spans[::-3] and each.divisor:
                        yield f"{each.text} / {mean}"
            if key.fields:
                yield f"log1p({_over('since', '', key, key.spans[-1])})"
                yield f"log1p({_over('count', '', key, key.spans[-1])})"
                for operand in (*labels, *(each.text for each in others[:_MOST_OFFSETS])):
                    yield _over("last", operand, key, key.spans[-1])

    def _relatives(self, text: str, aggregate: Aggregate) -> Iterator[str]:
        """Give the same aggregate with another function, over a span nearby, and by a finer key."""
        key, span = LikelyKey(aggregate.by, ()), int(aggregate.seconds)
        options = _over("", "", key, span)[1:]
        operand = text.partition("(")[2].removesuffix(options).removesuffix(", ")
        if operand:
            functions = ("sum", "std", "min", "max", "last")
            yield from (_over(function, operand, key, span) for function in functions)
        for near in _near(span):
            yield _over(aggregate.function, operand, key, near)
        for other in self._stock.keys if len(key.fields) == 1 else ():
            if other.fields and other.fields != key.fields:
                finer = self._stock.key((*key.fields, *other.fields))
                yield from (_over(aggregate.function, operand, finer, s) for s in finer.spans[::-2])

    def _dates(self) -> Iterator[str]:
        dates = [*filter(None, [self._stock.time]), *self._stock.dates.values()]
        for date in dates:
            length = date.highest - date.lowest
            for function, count, first, period in _CYCLES:
                if length >= 1.5 * period:
                    yield from _cycle(f"{function}({date.text})", count, first)
            if length >= 7 * DAY:
                yield f"weekday({date.text}) >= 6"
            if length >= 60 * DAY:
                yield f"day({date.text})"
        for a, b in islice(combinations(dates, 2), _RUN):
            yield f"({a.text} - {b.text}) / {DAY}"
            yield f"log1p(abs({a.text} - {b.text}) / {HOUR})"

    def _frequencies(self) -> Iterator[str]:
        """Mark a large category's frequent values. With times, `count` says it better."""
        for name in self._stock.categories:
            levels, listed, rows = self._stock.levels(name), list[str](), 0
            shares = [sum(count for _, count in levels) * share for share in (0.5, 0.25)]
            for cell, count in levels if len(levels) > _MOST_PARTNERS else ():
                listed, rows = [*listed, cell], rows + count
                text = f"{field_text(name)} in [{', '.join(listed)}]"
                if not shares or len(text) > MAX_LENGTH:
                    break
                if rows >= shares[-1]:
                    shares.pop()
                    yield text


def _over(function: str, operand: str, key: LikelyKey, span: int) -> str:
    fields = ", ".join(map(field_text, key.fields))
    by = f"by=[{fields}]" if len(key.fields) > 1 else fields and f"by={fields}"
    return f"{function}({', '.join(filter(None, (operand, by, f'over={span_text(span)}')))})"


def _curves(x: Quantity) -> Iterator[str]:
    if x.is_flag:
        return
    median = x.quartiles[1]
    yield f"({less(x.text, median)}) ** 2" if median else f"{x.text} ** 2"
    if x.lowest < median < x.highest:
        yield f"abs({less(x.text, median)})"
    if x.logarithm:
        yield from (x.logarithm, f"sqrt({x.text})")
    if x.divisor:
        yield f"1 / {x.divisor}"
    for knot in dict.fromkeys(x.quartiles):
        if x.lowest < knot < x.highest:
            yield f"max({x.text}, {cell_text(knot)})"
            yield f"{x.text} >= {cell_text(knot)}"


def _pairs(numbers: list[Quantity]) -> Iterator[tuple[Quantity, Quantity]]:
    """Give all the pairs of the first few before any with a later one."""
    return ((a, b) for at, b in enumerate(numbers) for a in numbers[:at])


def _pair(a: Quantity, b: Quantity) -> Iterator[str]:
    yield from _products_and_ratios(a, b)
    if a.is_flag or b.is_flag:
        return
    if all(abs(each.quartiles[1]) > each.spread / 2 for each in (a, b)):
        yield f"({less(a.text, a.quartiles[1])}) * ({less(b.text, b.quartiles[1])})"
    if 1 / _ALIKE < a.spread / b.spread < _ALIKE:
        yield f"{a.text} - {b.text}"
        if abs(a.quartiles[1] - b.quartiles[1]) < a.spread + b.spread:
            yield f"abs({a.text} - {b.text})"


def _products_and_ratios(a: Quantity, b: Quantity) -> Iterator[str]:
    yield f"{a.text} * {b.text}"
    for top, bottom in ((a, b), (b, a)):
        if bottom.divisor and not top.is_flag:
            yield f"{top.text} / {bottom.divisor}"


def _cycle(part: str, count: int, first: int) -> Iterator[str]:
    yield part
    for turns, wave in product((1, 2), ("sin", "cos")):
        yield f"{wave}({part} * {turns * 6.283185 / count:.4f})"
    yield from (f"{part} == {value}" for value in range(first, first + count))


def _near(span: int) -> list[int]:
    """Give spans between this one and its neighbours on the ladder, in round units."""
    unit = next((each for each in (DAY, HOUR, MINUTE) if span >= 3 * each), 1)
    return [max(round(span * factor / unit), 1) * unit for factor in (2 / 3, 3 / 4, 4 / 3, 3 / 2)]


def _is_one(call: str) -> bool:
    """Tell whether the first bracket closes at the end."""
    return call.count("(") == 1 or isinstance(parse_expression(call).root, FieldName)


def _runs(ideas: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(ideas)
    return iter(lambda: list(islice(rest, _RUN)), [])
