"""What the actions on indexes share."""

from collections.abc import Iterable

from daemon.remedy.admin import LONG_LOCK_SECONDS, AdminSession
from monitor import units
from monitor.db.catalog import Relation, Table, read_table, split_name
from monitor.db.connection import Reader
from monitor.errors import Refused

ENTRY_OVERHEAD_BYTES, UNKNOWN_KEY_BYTES = 20, 40
COPIES = 3
"""The index itself, the files in which it is sorted, and its WAL."""
SPARE_BYTES = 2**25
MAX_UNCHECKED_BYTES = 2**30
"""The most that is built automatically when the free disk space is unknown."""


def table_named(reader: Reader, name: str) -> Table | None:
    return read_table(reader, *split_name(reader, name))


def validity_of(reader: Reader, index: str) -> bool | None:
    """None when there is no such index."""
    found = reader.run("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(%s)", (index,))
    return bool(found[0][0]) if found else None


def drop_concurrently(admin: AdminSession, index: str) -> None:
    admin.execute(f"DROP INDEX CONCURRENTLY {index}", lock_seconds=LONG_LOCK_SECONDS, is_cleanup=True)


def require_room(admin: AdminSession, parts: Iterable[Relation], keys: Iterable[str]) -> None:
    keys = list(keys)
    needed = COPIES * sum(_index_bytes(admin.reader, part, keys) for part in parts)
    ((tablespace,),) = admin.reader.run(
        """SELECT coalesce(nullif(current_setting('default_tablespace'), ''), t.spcname)
           FROM pg_database AS d JOIN pg_tablespace AS t ON t.oid = d.dattablespace
           WHERE d.datname = current_database()"""
    )
    home = "data" if tablespace == "pg_default" else f"tablespace {tablespace}"
    for content, wanted in ((home, needed), ("WAL", needed / COPIES)):
        free = admin.free_bytes(content)
        if free is not None and free < wanted + SPARE_BYTES:
            sizes = f"about {units.size(wanted + SPARE_BYTES)}, and the disk for {content} has {units.size(free)} free"
            raise Refused(f"The build needs {sizes}: make room first.")
        if free is None and admin.is_automatic and needed > MAX_UNCHECKED_BYTES:
            raise Refused(
                f"The build needs about {units.size(needed)}, and the disk cannot be seen: check, and approve."
            )


def _index_bytes(reader: Reader, part: Relation, keys: list[str]) -> float:
    listing = "SELECT quote_ident(attname), avg_width FROM pg_stats WHERE schemaname = %s AND tablename = %s"
    widths = dict(reader.run(listing, (part.schema, part.bare_name)))
    entry = ENTRY_OVERHEAD_BYTES + sum(widths.get(key.removesuffix(" DESC"), UNKNOWN_KEY_BYTES) for key in keys)
    rows = max(part.planner_rows, part.live_rows)
    return float(rows * entry if rows > 0 else part.size_bytes)
