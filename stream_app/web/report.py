"""A selection from a file, as one HTML page that needs nothing else."""

from collections.abc import Mapping, Sequence

import numpy as np

from stream_app.engine.batch import Selection
from stream_app.engine.verdicts import Status, Verdict, rounded_gain
from stream_app.web.pages import report_page

_VERDICTS_LISTED = 2_000
_POINTS = 1_000


def render_report(
    selection: Selection,
    *,
    file: str,
    target: str,
    notes: Sequence[str],
    shapes: Mapping[str, str],
    settings: Mapping[str, object],
) -> str:
    """Like a decision, the report gives no p-value."""
    verdicts = selection.verdicts
    status = verdicts.status
    entry = {name: number for number, name in enumerate(selection.selected)}
    accepted = sorted(
        np.flatnonzero(status == Status.ACCEPTED).tolist(), key=lambda i: entry[verdicts.names[i]]
    )
    vetoed, rejected = verdicts.vetoes > 0, status == Status.REJECTED
    others = (
        status == Status.HELD,
        rejected & vetoed,
        status == Status.SKIPPED,
        rejected & ~vetoed,
    )
    listed = np.concatenate([accepted, *map(np.flatnonzero, others)])
    return report_page(
        {
            # A file's name need not be valid Unicode.
            "file": file.encode(errors="replace").decode(),
            "target": target,
            "settings": settings,
            "classes": selection.classes,
            "method": selection.method,
            "rows": selection.rows,
            "tested": selection.tested,
            "wealth": None if selection.method == "stepwise" else selection.wealth,
            "r_squared": selection.r_squared,
            "warnings": [*notes, *selection.warnings],
            "coefficients": list(selection.coefficients.items()),
            "intercept": selection.intercept,
            "counts": {each.value: int(np.count_nonzero(status == each)) for each in Status},
            "steps": _steps(selection, accepted),
            "verdicts": [
                _shown(verdicts[int(index)], shapes) for index in listed[:_VERDICTS_LISTED]
            ],
        }
    )


def _steps(selection: Selection, accepted: list[int]) -> list[dict[str, object]]:
    """Follow the wealth by test where each candidate has one test, and else by acceptance."""
    verdicts = selection.verdicts
    if selection.method == "stepwise":
        return []
    if selection.method == "stream":
        order = np.flatnonzero(np.isin(verdicts.status, (Status.ACCEPTED, Status.REJECTED)))
    else:
        order = np.array(accepted, dtype=int)
    kept = np.isin(order, accepted)
    kept[:: len(order) // _POINTS + 1] = True
    kept[-1:] = True
    return [
        {"step": at + 1, **_shown(verdicts[order[at]], {})} for at in np.flatnonzero(kept).tolist()
    ]


def described(verdict: Verdict, shapes: Mapping[str, str]) -> dict[str, object]:
    """Give a verdict as JSON has it. Only a candidate that passed its test has a gain."""
    keys = ("name", "status", "code", "reason", "bid", "gain_interval", "veto")
    gain = None if verdict.gain_interval is None else verdict.gain
    shape = shapes.get(verdict.name)
    return {key: getattr(verdict, key) for key in keys} | {"gain": gain, "shape": shape}


def _shown(verdict: Verdict, shapes: Mapping[str, str]) -> dict[str, object]:
    shown = described(verdict, shapes) | {"wealth": verdict.wealth}
    if verdict.gain_interval is not None:
        low, gain, high = rounded_gain(verdict.gain, *verdict.gain_interval)
        shown |= {"gain": gain, "gain_interval": (low, high)}
    return shown
