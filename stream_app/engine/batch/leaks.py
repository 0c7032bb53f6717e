"""The partners of a suspected leak: the selected features that it needs to reproduce the target.

Where the target is a sum of columns, the part that completes the sum is held, and the others look
like good features. They are found by dropping selected features, the newest first, for as long as
the rest and the held candidate still reach `leak_r2`. A small part of the sum is not needed for
that. So if the selected features also explain `leak_r2` of what is then left, those that are needed
for this are partners too.

Features are dropped by halves, so p partners among k features take O(p log k) fits. A candidate
that needs no partner, or only ones that are known already, takes a few small fits.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from stream_app.engine.batch.search import Search, Suspect
from stream_app.engine.data.families import FAMILIES
from stream_app.engine.errors import quoted

_NAMED = 5
_Indices = tuple[int, ...]


def find_partners(search: Search) -> dict[str, list[str]]:
    """Give each held candidate's partners, in order of entry."""
    found: dict[str, list[str]] = {}
    known: set[int] = set()
    for suspect in search.suspects:
        search.report(f"Traced {len(found):,} of {len(search.suspects):,} suspected leaks")
        partners = _partners(search, suspect, tuple(i for i in search.selected if i in known))
        found[suspect.feature.name] = [search.selected[index].name for index in partners]
        known.update(partners)
    return found


def caveats(search: Search, partners: Mapping[str, list[str]]) -> dict[str, str]:
    """Give a sentence for each selected feature that is a partner, or a product of one."""
    needed_by: dict[str, list[str]] = {}
    for held, names in partners.items():
        for name in names:
            needed_by.setdefault(name, []).append(held)
    found = {}
    for index, feature in search.selected.items():
        product = search.pool.product(index)
        factors = () if product is None else dict.fromkeys((product.left.name, product.right.name))
        if feature.name in needed_by:
            found[feature.name] = (
                f"It may be part of a leak: {_listed(needed_by[feature.name], 'or')}, which is "
                "held, needs it to reproduce the target."
            )
        elif suspect := [name for name in factors if name in needed_by]:
            found[feature.name] = f"It is made from {_listed(suspect)}, so it may be a leak too."
    return found


def notes(search: Search, partners: Mapping[str, list[str]]) -> dict[int, str]:
    """Name its partners in each held candidate's verdict."""
    return {
        suspect.index: f"To reproduce the target it needs {_listed(names)}."
        for suspect in search.suspects
        if (names := partners[suspect.feature.name])
    }


def warnings(
    search: Search, partners: Mapping[str, list[str]], allow: str, ignore: str
) -> Iterator[str]:
    """Warn of the first few. `allow` and `ignore` say how to let a leak in, and to keep it out."""
    alone = "alone" if search.settings.baseline is None else "with the baseline"
    for held, names in list(partners.items())[:_NAMED]:
        opening = f"{quoted(held)} is held as a suspected leak:"
        if names:
            yield (
                f"{opening} with {_listed(names)} it explains nearly all of the target. {ignore} "
                "whichever of these are not known before the target is, since a leak in the fit "
                f"changes the other verdicts. If all are known, {allow}."
            )
        else:
            yield (
                f"{opening} {alone} it explains nearly all of the target. If it is known before "
                f"the target is, {allow}."
            )
    if (unnamed := len(partners) - _NAMED) > 0:
        yield f"More candidates are held as suspected leaks: {unnamed:,}."


def _partners(search: Search, suspect: Suspect, known: _Indices) -> _Indices:
    own, slack = search.terms(suspect.index, suspect.feature), 1 - (search.settings.leak_r2 or 1)
    everything = tuple(search.selected)

    @cache
    def left(indices: _Indices) -> float:
        """Give the share of the loss that these features and the held candidate leave."""
        if indices == everything:
            return search.basis.extended(own).rss
        terms = [search.terms(index, search.selected[index]) for index in indices]
        return search.target.extended(np.concatenate([*terms, own])).rss

    def fewest(most: float) -> _Indices:
        starts = (), known, everything[: suspect.after]
        start = next((each for each in starts if left(each) <= most), everything)
        return _without_spare(start, start, lambda indices: left(indices) <= most)

    partners = fewest(slack)
    # Any feature may happen to separate the last few rows of a class, and that shows nothing.
    has_classes = FAMILIES[search.settings.family].most_classes
    if has_classes or left(partners) <= search.target.rounding_rss:
        return partners
    most = slack * left(partners)
    return fewest(most) if left(everything) <= most else partners


def _without_spare(kept: _Indices, tried: _Indices, enough: Callable[[_Indices], bool]) -> _Indices:
    """Drop from `kept`, last first, those of `tried` that it is enough without."""
    if enough(rest := tuple(index for index in kept if index not in tried)):
        return rest
    if half := len(tried) // 2:
        return _without_spare(_without_spare(kept, tried[half:], enough), tried[:half], enough)
    return kept


def _listed(names: Sequence[str], last: str = "and") -> str:
    shown = list(map(quoted, names[:_NAMED]))
    *first, final = shown + [f"{len(names) - _NAMED:,} more"] * (len(names) > _NAMED)
    return f"{', '.join(first)} {last} {final}" if first else final
