"""What a training pipeline must know of a selected feature, to compute it and to encode it."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate

from stream_app.engine.data.features import Feature
from stream_app.engine.expression import parse_expression
from stream_app.engine.past.entity_table import TableJoin

# An event is cut only between definitions, so each must fit the smallest message.
_LEVEL_CHARACTERS = 20_000


@dataclass(frozen=True)
class FeatureDefinition:
    """One selected feature, as a training pipeline needs it."""

    name: str
    origin: str
    """field, expression, table, or backfill for values that came with a proposal and no row."""
    kind: str
    """number, category or vector."""
    shape: str
    """line, curve or interaction for a number, and else the kind."""
    stage: str
    """accepted, uncarried, confirmed or shipped."""
    source: str | None = None
    expression: str | None = None
    inputs: tuple[str, ...] = ()
    """The fields, and the earlier expressions, that its values are read or computed from."""
    levels: tuple[str, ...] = ()
    """The levels that a category tells apart, the most frequent first. All others count as one."""
    level_count: int = 0
    """How many there are. `levels` has fewer only if they have over 20,000 characters in all."""
    knots: tuple[float, ...] = ()
    """The values at which a curve may bend."""
    partner: str | None = None
    """For an interaction, the input of the deployed model on which the effect depends."""
    width: int = 0
    """How many numbers a vector has."""
    marks_missing: bool = False
    """Whether having no value was given an effect of its own."""
    on: str | None = None
    """For a table's column, the field by which the table is joined."""
    as_of: bool = False
    """Whether a row gets the table's last version from before its time."""


def define(
    feature: Feature,
    stage: str,
    source: str | None,
    backfilled: Collection[str],
    join: TableJoin | None,
) -> FeatureDefinition:
    """`backfilled` names the fields that only proposals have given values.

    `join` is that of the table which feeds the field of the feature's name.
    """
    if feature.expression is not None:
        origin, inputs, join = "expression", parse_expression(feature.expression).fields, None
    elif join is not None:
        origin, inputs = "table", (join.on,)
    else:
        field = f"{feature.name}.0" if feature.width else feature.name
        origin, inputs = "backfill" if field in backfilled else "field", (feature.name,)
    listed = sum(size <= _LEVEL_CHARACTERS for size in accumulate(map(len, feature.levels)))
    return FeatureDefinition(
        name=feature.name,
        origin=origin,
        kind="number" if feature.is_number else feature.shape,
        shape=feature.shape,
        stage=stage,
        source=source,
        expression=feature.expression,
        inputs=inputs,
        levels=feature.levels[:listed],
        level_count=len(feature.levels),
        knots=feature.knots,
        partner=feature.partner.name if feature.partner else None,
        width=feature.width,
        marks_missing=feature.marks_missing,
        on=None if join is None else join.on,
        as_of=join is not None and join.as_of,
    )
