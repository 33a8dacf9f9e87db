"""Reads a database's rows: through a connection of its own, under guard, and never in a lock's queue."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from monitor.db.connection import Server
from monitor.db.guard.rules import Guard, Purpose
from monitor.db.reader import Query, Reader, Row

OWN_SECONDS = 5.0


class DataReader:
    """For one thread."""

    def __init__(self, server: Server, database: str) -> None:
        self._server, self.database = server, database
        self._reader: Reader | None = None
        self._guards = {purpose: Guard(purpose) for purpose in Purpose}

    @contextmanager
    def connected(self) -> Iterator[Reader]:
        """Reads inside it share one connection."""
        if self._reader:
            yield self._reader
            return
        with self._server.read(self.database, passing=True) as reader:
            reader.set("lock_timeout", "1ms")
            # Row security then raises an error, where it would silently hide rows.
            reader.set("row_security", "off")
            self._reader = reader
            try:
                yield reader
            finally:
                self._reader = None

    @contextmanager
    def _statement(self, seconds: float, *, on_users_path: bool) -> Iterator[Reader]:
        """Undoing it gives its locks back at once."""
        with self.connected() as reader, reader.attempt(undo=True):
            reader.allow(seconds)
            if on_users_path:
                reader.run("SET LOCAL search_path TO DEFAULT")
            yield reader

    @contextmanager
    def without_nested_loops(self) -> Iterator[None]:
        with self.connected() as reader, reader.attempt(undo=True):
            reader.set("enable_nestloop", "off")
            yield

    def rows(self, query: Query[Row], **parameters: Any) -> list[Row]:
        with self._statement(OWN_SECONDS, on_users_path=False) as reader:
            return reader.rows(query, **parameters)

    def columns_of(self, query: str) -> list[tuple[str, str]]:
        """For a query that `guarded` has run."""
        with self._statement(OWN_SECONDS, on_users_path=False) as reader:
            return reader.columns_of(query)

    def own(
        self, statement: str, parameters: tuple[object, ...] | None = None, seconds: float = OWN_SECONDS
    ) -> list[tuple[Any, ...]]:
        """For SQL that we composed. It too is guarded: an application can overload the functions that it calls."""
        numbered = statement % tuple(f"${n + 1}" for n in range(len(parameters))) if parameters else statement
        with self._statement(seconds, on_users_path=True) as reader:
            self._guards[Purpose.CHECK].require(reader, numbered)
            return reader.run(statement, parameters)

    def guarded(self, query: str, seconds: float, purpose: Purpose = Purpose.CHECK) -> list[tuple[Any, ...]]:
        with self._statement(seconds, on_users_path=True) as reader:
            self._guards[purpose].require(reader, query)
            return reader.run(query)
