"""How much of its range each sequence has used."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from monitor.db.connection import Server
from monitor.db.reader import Query, Reader, as_array
from monitor.db.role_functions import SEQUENCES_AT_ONCE, SequencePosition, sequence_positions
from monitor.errors import QueryFailed

MANY_SEQUENCES = 1000
READ_ALL_SECONDS = 900
"""A transaction's fetches are counted only when it ends."""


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
    fetches: int = 0
    """Of its one block, by anybody."""


SEQUENCES_QUERY = Query("sequences", SequenceId, fragments=(("fetches", "0"),))
_WITH_FETCHES = Query("sequences", SequenceId, fragments=(("fetches", "pg_stat_get_blocks_fetched(c.oid)"),))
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


class KnownPositions:
    """Among many sequences, only those are read again whose block somebody else has fetched since."""

    def __init__(self) -> None:
        self._positions: dict[SequenceId, SequencePosition] = {}
        """By how each will be listed if only our own read has touched it."""
        self._all_read_at, self._counts_fetches = -math.inf, True

    def list_sequences(self, reader: Reader) -> list[SequenceId]:
        """Where fetches cannot be counted, none matches, and all are read."""
        if self._positions and self._counts_fetches:
            try:
                with reader.attempt():
                    return reader.rows(_WITH_FETCHES)
            except QueryFailed as failure:
                self._counts_fetches = failure.is_timeout
        return reader.rows(SEQUENCES_QUERY)

    def read(self, reader: Reader, ids: list[SequenceId], *, is_standby: bool) -> list[SequencePosition]:
        """Replay moves a standby's sequences without counting a fetch."""
        if is_standby or len(ids) <= MANY_SEQUENCES:
            self._positions = {}
            return read_positions(reader, ids)
        if time.monotonic() - self._all_read_at >= READ_ALL_SECONDS:
            self._positions, self._all_read_at = {}, time.monotonic()
        known = {one: self._positions[one] for one in ids if one in self._positions}
        touched = {one.oid: one for one in ids if one not in known}
        for position in read_positions(reader, list(touched.values())):
            oid, is_readable, fetches = touched[position.oid]
            known[SequenceId(oid, is_readable, fetches + 1)] = position
        self._positions = known
        return list(known.values())


def read_uses(
    reader: Reader, positions: list[SequencePosition], notable: float, ahead: Mapping[int, int]
) -> list[SequenceUse]:
    """Those that have used the `notable` share, or will have once they have moved `ahead` by so much, by oid."""
    if not (begun := [(*one, ahead.get(one.oid, 0)) for one in positions if one.last_value is not None]):
        return []
    oids, values, moves = map(as_array, zip(*begun, strict=True))
    return reader.rows(_USE_QUERY, oids=oids, last_values=values, ahead=moves, notable=notable)
