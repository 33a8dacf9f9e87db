"""Columns' statistics and sequences' positions: by the role's own rights, or through the functions of role.sql."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from monitor.db.reader import Query, Reader, as_array

SEQUENCES_AT_ONCE = 1000
"""Each one read is locked until the transaction ends."""
RUN_ROLE_SQL = "run role.sql, from `daemon init`, in that database, and make the DSN's role a member of pgmedic."
OWNER_CANNOT_READ = "grant pg_read_all_data, or the tables' owner, to the administrator who ran role.sql."


@dataclass(frozen=True)
class ColumnShape:
    """What ANALYZE found, without any value."""

    bare_name: str
    null_share: float
    width: int
    n_distinct: float
    """As pg_stats has it: a negative one is a share of the rows."""
    common_shares: list[float]
    correlation: float | None

    def distinct_among(self, rows: float) -> float:
        return max(1.0, self.n_distinct if self.n_distinct > 0 else -self.n_distinct * rows)


class SequencePosition(NamedTuple):
    oid: int
    last_value: int | None
    """None before its first value."""


class _Presence(NamedTuple):
    are_there: bool


_PRESENCE_QUERY = Query("role_functions", _Presence)
_SHAPES_QUERY, _SHAPES_BY_FUNCTION = (
    Query("column_shapes", ColumnShape),
    Query("column_shapes_by_function", ColumnShape),
)
_POSITIONS_QUERY = Query("sequence_positions", SequencePosition)
_POSITIONS_BY_FUNCTION = Query("sequence_positions_by_function", SequencePosition)


def has_role_functions(reader: Reader) -> bool:
    return reader.rows(_PRESENCE_QUERY)[0].are_there


def column_shapes(reader: Reader, oid: int) -> dict[str, ColumnShape]:
    """Of a table, or of an index's expressions. Empty before its first ANALYZE, and where they are hidden."""
    shapes = reader.rows(_SHAPES_QUERY, oid=oid)
    if not shapes and has_role_functions(reader):
        shapes = reader.rows(_SHAPES_BY_FUNCTION, oid=oid)
    return {shape.bare_name: shape for shape in shapes}


def sequence_positions(reader: Reader, oids: Sequence[int], *, are_readable: bool) -> list[SequencePosition]:
    """Those that can be read neither way are left out."""
    if not are_readable and not has_role_functions(reader):
        return []
    return reader.rows(_POSITIONS_QUERY if are_readable else _POSITIONS_BY_FUNCTION, oids=as_array(oids))
