"""What the actions on indexes share."""

from daemon.remedy.admin import LONG_LOCK_SECONDS, AdminSession
from monitor import units
from monitor.db.catalog import Table, read_table, split_name
from monitor.db.reader import Reader
from monitor.errors import Refused
from monitor.sql.index_definitions import IndexShape
from profiler.plans.index_size import index_bytes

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


def size_on(reader: Reader, table_name: str, shape: IndexShape) -> float:
    table = table_named(reader, table_name)
    return index_bytes(table, table.parts, shape) if table else 0


def require_room(admin: AdminSession, size_bytes: float) -> None:
    needed = COPIES * size_bytes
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
