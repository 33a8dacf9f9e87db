"""How much of its range each sequence has used."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from monitor.db.connection import Server
from monitor.db.reader import Query, Reader, as_array
from monitor.db.role_functions import SEQUENCES_AT_ONCE, SequencePosition, sequence_positions


@dataclass(frozen=True)
class SequenceUse:
    name: str
    type: str
    last_value: float
    limit: float
    used_ratio: float
    narrow_column: str | None
    """The column that runs out before the sequence does."""
    columns: list[str]
    oid: int = 0
    origin: float = 0
    """Where its range begins."""


class SequenceId(NamedTuple):
    oid: int
    is_readable: bool


SEQUENCES_QUERY = Query("sequences", SequenceId)
_USE_QUERY = Query("sequence_use", SequenceUse)


def read_sequences(
    server: Server, database: str, ids: list[SequenceId], notable: float
) -> tuple[list[SequenceUse], int]:
    """Those that have used at least the `notable` share, and how many the role may not read."""
    with server.read(database) as reader:
        positions = read_positions(reader, ids)
        return read_uses(reader, positions, notable, {}), len(ids) - len(positions)


def read_positions(reader: Reader, ids: list[SequenceId]) -> list[SequencePosition]:
    """Those that the role may not read are left out."""
    positions: list[SequencePosition] = []
    for are_readable in (True, False):
        oids = [one.oid for one in ids if one.is_readable == are_readable]
        for start in range(0, len(oids), SEQUENCES_AT_ONCE):
            if positions:
                reader.end_transaction()
            positions += sequence_positions(reader, oids[start : start + SEQUENCES_AT_ONCE], are_readable=are_readable)
    return positions


def read_uses(
    reader: Reader, positions: list[SequencePosition], notable: float, ahead: Mapping[int, int]
) -> list[SequenceUse]:
    """Those that have used the `notable` share, or will have once they have moved `ahead` by so much, by oid."""
    if not (begun := [(*one, ahead.get(one.oid, 0)) for one in positions if one.last_value is not None]):
        return []
    oids, values, moves = map(as_array, zip(*begun, strict=True))
    return reader.rows(_USE_QUERY, oids=oids, last_values=values, ahead=moves, notable=notable)
