"""For a query that joins the rows of several views: one that is missing or denied takes away only its own rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from monitor.db.reader import Query, Reader, Row, marked
from monitor.errors import QueryFailed

_PROGRESS = "pid int, relid oid, command text, phase text, "
# The columns that our queries use.
_COLUMNS = {
    "pg_prepared_xacts": "gid text, database name, transaction xid, prepared timestamptz",
    "pg_replication_slots": "slot_name name, xmin xid, catalog_xmin xid, active bool",
    "pg_stat_replication": "application_name text, client_addr inet, backend_xmin xid",
    "pg_stat_database": "datid oid, checksum_failures int8, checksum_last_failure timestamptz, "
    "stats_reset timestamptz, tup_inserted int8, tup_updated int8, tup_deleted int8, xact_commit int8",
    "pg_stat_archiver": "stats_reset timestamptz",
    "pg_stat_progress_vacuum": _PROGRESS + "heap_blks_scanned int8, heap_blks_total int8",
    "pg_stat_progress_cluster": _PROGRESS + "heap_blks_scanned int8, heap_blks_total int8",
    "pg_stat_progress_analyze": _PROGRESS + "sample_blks_scanned int8, sample_blks_total int8",
    "pg_stat_progress_create_index": _PROGRESS
    + "tuples_done int8, tuples_total int8, blocks_done int8, blocks_total int8",
    "pg_stat_progress_copy": _PROGRESS + "bytes_processed int8, bytes_total int8",
    "pg_stat_progress_basebackup": _PROGRESS + "backup_streamed int8, backup_total int8",
}

TryRows = Callable[..., list[Any] | None]


@dataclass(frozen=True)
class _Probe(Query[tuple[int]]):
    @cached_property
    def text(self) -> str:
        return marked(f"SELECT count(*) FROM {self.name}")


@dataclass(frozen=True)
class _WithEmptyViews(Query[Row]):
    views: tuple[str, ...] = ()

    @cached_property
    def text(self) -> str:
        empty = (f"{view} AS (SELECT * FROM json_to_recordset('[]') AS t ({_COLUMNS[view]}))" for view in self.views)
        return f"WITH {', '.join(empty)} SELECT * FROM ({Query(self.name, self.row).text}) AS whole"


class OptionalViews:
    def __init__(self, try_rows: TryRows) -> None:
        """`try_rows` makes a blind spot of each view that fails."""
        self._try_rows, self._has_failed = try_rows, False

    def rows(self, reader: Reader, query: Query[Row], **parameters: object) -> list[Row]:
        if not self._has_failed:
            try:
                with reader.attempt():
                    return reader.rows(query, schema=None, **parameters)
            except QueryFailed as failure:
                if failure.is_timeout:
                    raise
        used = (view for view in _COLUMNS if view in query.text)
        failed = tuple(view for view in used if self._try_rows(reader, _Probe(view, tuple), view) is None)
        self._has_failed = bool(failed)
        rest = _WithEmptyViews(query.name, query.row, query.is_shared, views=failed) if failed else query
        return reader.rows(rest, schema=None, **parameters)
