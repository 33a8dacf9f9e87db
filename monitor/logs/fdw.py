"""Reads the log through SQL, from the foreign tables that log-fdw.sql keeps for the extension log_fdw."""

import time
from typing import NamedTuple

from monitor.db.connection import Server
from monitor.db.reader import Query, Reader
from monitor.errors import BlindSpot, CannotSee, QueryFailed
from monitor.logs.reader import LogReader
from monitor.logs.server_text import LogSettings
from monitor.logs.sources import LogRead, LogSource, LogUnreadable

FIRST_READ_ROWS = 1000
ROWS_AT_ONCE, QUERIES_PER_READ = 10_000, 5
TEXT_LENGTH = 10_000
RETRY_SECONDS = 60
"""Each failure is itself an error in the log."""

_SET_UP = "run log-fdw.sql, from `daemon init`, in the DSN's database: see docs/logs.md."
_AS_JSONLOG = f"""(SELECT row_to_json(entry)::text FROM (
    SELECT to_char(log_time AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.MS "UTC"') AS timestamp, user_name AS user,
           database_name AS dbname, process_id AS pid, application_name, error_severity, sql_state_code AS state_code,
           left(message, {TEXT_LENGTH}) AS message, left(detail, {TEXT_LENGTH}) AS detail,
           left(context, {TEXT_LENGTH}) AS context, left(query, {TEXT_LENGTH}) AS statement, '' AS is_unicode
    ) AS entry)"""
# The extension takes a backslash for an escape, so one row can hold several lines.
_AS_LINE = f"replace(left(coalesce(log_entry, ''), {TEXT_LENGTH}), chr(10), chr(10) || chr(9))"


class _File(NamedTuple):
    name: str
    size_bytes: int
    table: str | None


class _Place(NamedTuple):
    rows: int
    size_bytes: int
    """The file's, when all of it had been read."""


_FILES_QUERY = Query("log_fdw_files", _File)


class LogTables(LogSource):
    """A foreign table has no index, so each read scans the file from its start. One that has not grown is not read."""

    def __init__(self, server: Server) -> None:
        self._server, self._reader = server, LogReader()
        self._places: dict[str, _Place] = {}
        self._failure: tuple[LogUnreadable, float] | None = None

    def read(self, settings: LogSettings, now: float) -> LogRead:
        if not self._server.is_connected:
            raise LogUnreadable("log_fdw needs a connection, so the log cannot be read", "read it at the provider.")
        if self._failure and time.monotonic() < self._failure[1]:
            raise self._failure[0].with_traceback(None)
        self._reader.settings = settings
        try:
            with self._server.read() as reader:
                files = reader.rows(_FILES_QUERY)
                gap = self._read_files(reader, [file for file in files if file.table])
        except CannotSee as failure:
            unreadable = LogUnreadable(f"log_fdw cannot read the log ({str(failure).rstrip('.')})", _fix_for(failure))
            self._failure = unreadable, time.monotonic() + RETRY_SECONDS
            raise unreadable from None
        if not files or not files[-1].table:
            unseen = "The newest log file has no foreign table yet, so its errors are not counted"
            gap = BlindSpot(unseen, "have pg_cron call pgmedic_logs.refresh() each minute: see docs/logs.md.")
        return LogRead(self._reader.take(now), "log_fdw's tables", gap=gap)

    def _read_files(self, reader: Reader, files: list[_File]) -> BlindSpot | None:
        is_first = not self._places
        if is_first and files:
            ((rows,),) = reader.run(f"SELECT count(*) FROM {files[-1].table}")
            self._places = {file.name: _Place(-1, file.size_bytes) for file in files[:-1]}
            self._places[files[-1].name] = _Place(max(0, rows - FIRST_READ_ROWS), -1)
        self._places = {file.name: self._places.get(file.name, _Place(0, 0)) for file in files}
        gap = None
        for file in files:
            place = self._places[file.name]
            if place.rows < 0 or place.size_bytes == file.size_bytes:
                continue
            if file is not files[-1]:
                # It is read once more, so that a row which the extension rejects does not hold up the newer files.
                self._places[file.name] = _Place(-1, file.size_bytes)
            offset = 0 if file.size_bytes < place.size_bytes else place.rows
            if not self._read_rows(reader, file, offset, is_backlog=is_first):
                gap = BlindSpot("The log grows faster than log_fdw can read it", "log less, or use log_command.")
        return gap

    def _read_rows(self, reader: Reader, file: _File, offset: int, *, is_backlog: bool) -> bool:
        """Whether it reached the end."""
        line = _AS_JSONLOG if file.name.endswith(".csv") else _AS_LINE
        for _ in range(QUERIES_PER_READ):
            rows = reader.run(f"SELECT {line} FROM (SELECT * FROM {file.table} OFFSET {offset} LIMIT {ROWS_AT_ONCE}) r")
            self._reader.add("".join(f"{text}\n" for (text,) in rows), is_backlog=is_backlog)
            offset, is_whole = offset + len(rows), len(rows) < ROWS_AT_ONCE
            self._places[file.name] = _Place(offset, file.size_bytes if is_whole else -1)
            if is_whole:
                return True
        return False


def _fix_for(failure: CannotSee) -> str:
    if isinstance(failure, QueryFailed) and failure.is_timeout:
        return "lower log_rotation_age, so that the files stay small, or use log_command."
    if isinstance(failure, QueryFailed) and failure.sqlstate.startswith("22"):
        return "add csvlog to log_destination, or use log_command."
    return _SET_UP
