"""TimescaleDB keeps a hypertable's rows in chunks, which are tables with names that mean nothing to their owner."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from monitor.db.facts import find_extension
from monitor.db.reader import Query, Reader

# A chunk, an index of one, or a hypertable that TimescaleDB has made for itself.
INTERNAL_NAME = re.compile(
    r'(?<![\w".])(?:\w+\.)?(?P<bare>\w*_\d+_chunk\w*|_(?:compressed|materialized)_hypertable_\d+)'
    r'|_timescaledb_internal\."(?P<quoted>[^"]+)"'
)


class HypertablePart(NamedTuple):
    name: str
    whole: str
    """The hypertable, or the continuous aggregate, that its owner knows."""
    kind: Literal["hypertable", "chunk", "index"]
    is_compressed: bool


_PARTS_QUERY = Query("hypertable_parts", HypertablePart)


def has_timescaledb(reader: Reader) -> bool:
    return find_extension(reader, "timescaledb") is not None


class Hypertables:
    """Those of one database, with the chunks that some texts name."""

    def __init__(self, reader: Reader, texts: Iterable[str]) -> None:
        names = {found["bare"] or found["quoted"] for text in texts for found in INTERNAL_NAME.finditer(text)}
        rows = reader.rows(_PARTS_QUERY, names=sorted(names)) if has_timescaledb(reader) else []
        self.parts = {part.name: part for part in rows}
        self._by_bare_name = {part.name.rpartition(".")[2]: part for part in rows}

    def is_hypertable(self, name: str) -> bool:
        return name in self.parts and self.parts[name].kind == "hypertable"

    def reworded(self, text: str, *, is_sentence: bool = True) -> str:
        """Not for SQL. A sentence begins with a capital."""

        def spoken(found: re.Match[str]) -> str:
            if (part := self.parts.get(found[0]) or self._by_bare_name.get(found[0])) is None:
                return found[0]
            chunk = f"a {'compressed ' * part.is_compressed}chunk of {part.whole}"
            words = {"hypertable": part.whole, "chunk": chunk, "index": f"an index of {chunk}"}[part.kind]
            is_first = text.endswith(". ", 0, found.start()) or (is_sentence and not found.start())
            return words[0].upper() + words[1:] if is_first and part.kind != "hypertable" else words

        return INTERNAL_NAME.sub(spoken, text)
