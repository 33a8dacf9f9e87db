"""Divides a catalog into parts by each table's oid, so that after a change only its part is read again."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from monitor.db.reader import Query, Reader

PART_OF_OID = ("part", "::bigint %% 127")
"""A fragment of SQL. The number is prime, since tables that are made in a row have oids at equal distances."""


class _Stamp(NamedTuple):
    part: int
    stamp: str


_STAMPS_QUERY = Query("catalog_stamps", _Stamp, fragments=(PART_OF_OID,))


def read_stamps(reader: Reader) -> dict[int, str]:
    """Each changes whenever a definition in its part does."""
    return dict(reader.rows(_STAMPS_QUERY))


class FoundNames:
    """The names of the objects that a read has found."""

    def __init__(self) -> None:
        self.by_part: dict[int, bytearray] = defaultdict(bytearray)
        # As strings, those of a large catalog would take megabytes.
        self._hashes: set[int] = set()

    def add(self, part: int, name: str) -> None:
        self.by_part[part] += f"{name}\0".encode()
        self._hashes.add(hash(name))

    def __contains__(self, name: str) -> bool:
        return hash(name) in self._hashes


class RecordedParts:
    """What each part of one database's catalog held when it was last recorded."""

    def __init__(self) -> None:
        self.stamps: dict[int, str] | None = None
        self._names: dict[int, bytes] = {}

    def changed(self, stamps: dict[int, str]) -> set[int]:
        return {part for part, _ in stamps.items() ^ (self.stamps or {}).items()}

    def names_in(self, parts: Collection[int]) -> Iterator[str]:
        for part in self._names.keys() & parts:
            yield from zlib.decompress(self._names[part]).decode().split("\0")[:-1]

    def keep(self, stamps: dict[int, str], parts: Collection[int], found: FoundNames) -> None:
        unread = {part: names for part, names in self._names.items() if part not in parts}
        self.stamps, self._names = stamps, unread | {part: zlib.compress(one) for part, one in found.by_part.items()}
