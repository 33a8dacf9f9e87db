"""What it takes to widen a sequence and the columns that store its values."""

from dataclasses import dataclass

from monitor import units
from monitor.collectors.sequences import SequenceUse
from monitor.db.reader import Query, Reader
from profiler.failures.explanation import Remedy, briefly
from profiler.failures.failure import COLUMNS_QUERY


@dataclass(frozen=True)
class NamedSequence:
    oid: int
    is_readable: bool
    increment: int
    start: int


@dataclass(frozen=True)
class FedColumn:
    column: str
    oid: int
    table: str
    bare_table: str
    bare_column: str
    rows: float
    bytes: float


SEQUENCE_QUERY = Query("sequence_named", NamedSequence)
FED_COLUMNS_QUERY = Query("sequence_tables", FedColumn)


def widening(reader: Reader, use: SequenceUse, fed: list[FedColumn]) -> Remedy | None:
    """None where a column is no plain integer, so that its range is not known."""
    narrow, pinned, steps = [], [], []
    for one in fed:
        found = [each for each in reader.rows(COLUMNS_QUERY, table=one.oid) if each.bare_name == one.bare_column]
        if not found or found[0].type not in ("smallint", "integer", "bigint"):
            return None
        if found[0].type != "bigint":
            narrow.append(one)
            pinned += [one.column] if found[0].is_pinned else []
            steps.append(f"ALTER TABLE {one.table} ALTER COLUMN {found[0].name} TYPE bigint")
    names = [one.column for one in narrow]
    if use.type != "bigint" or not use.narrow_column:
        names.append("the sequence")
        steps.append(f"ALTER SEQUENCE {use.name} AS bigint NO {'MAXVALUE' if use.limit > 0 else 'MINVALUE'}")
    cost = "clients must take 64-bit keys, and a limit may have been set on purpose: ask the owner."
    if narrow:
        size = units.size(sum({one.oid: one.bytes for one in narrow}.values()))
        cost += (
            f" It rewrites about {size} and the indexes, and blocks reads and writes meanwhile; "
            "for a large table, fill a new column and swap."
        )
    title = f"widen {' and '.join(names)} to bigint"
    if pinned:
        return Remedy(title, f"{cost} A view, trigger, policy or partitioning depends on {', '.join(pinned)}.")
    return Remedy(title, cost, briefly("BEGIN", *steps, "COMMIT"))
