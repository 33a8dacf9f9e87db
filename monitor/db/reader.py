"""Our own queries, and the reader that runs them and composed SQL on one connection."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from itertools import chain, repeat
from typing import Any, Generic, TypeVar

import psycopg
from psycopg import sql
from psycopg.rows import class_row

from monitor.db.timeouts import NO_ANSWER, Connection
from monitor.db.transactions import GRACE_SECONDS, OWN_MARK, STATEMENT_SECONDS, Transactions
from monitor.errors import Frozen, QueryFailed, Unreachable
from monitor.sql.redaction import without_values

ROWS_AT_ONCE = 1000

Row = TypeVar("Row")


def as_array(numbers: Iterable[int]) -> str:
    """The driver's own way looks at each element's type, which takes longer than the query."""
    return f"{{{','.join(map(str, numbers))}}}"


def marked(statement: str) -> str:
    """Marks a statement as ours. The mark follows the first word, since PostgreSQL 18 drops leading comments."""
    return re.sub(r"\w+", rf"\g<0> {OWN_MARK}", statement, count=1)


@dataclass(frozen=True)
class Query(Generic[Row]):
    """A file in queries/, and the type of its rows. A named tuple takes every field by position, for speed."""

    name: str
    row: type[Row]
    is_shared: bool = False
    """Its text is the whole cluster's, and so not in this database's encoding."""
    fragments: tuple[tuple[str, str], ...] = ()
    """Our own SQL for each {name} in it, where servers differ."""
    reads_settings: bool = False
    """It must see the server's settings, where a kept session would show its own."""

    @cached_property
    def text(self) -> str:
        source = (resources.files(__package__) / "queries" / f"{self.name}.sql").read_text(encoding="utf-8")
        for name, fragment in self.fragments:
            source = source.replace(f"{{{name}}}", fragment)
        return marked(re.sub(r"(?m)^\s*--.*\n", "", source))

    def run(self, connection: Connection, parameters: Mapping[str, object], schema: str | None = None) -> Iterator[Row]:
        """The whole answer has come when it returns. Its rows are decoded as they are asked for."""
        statement = sql.SQL(self.text).format(schema=sql.Identifier(schema)) if schema else self.text
        is_positional = issubclass(self.row, tuple)
        cursor = connection.cursor() if is_positional else connection.cursor(row_factory=class_row(self.row))
        cursor.execute(statement, parameters, prepare=not parameters)
        batches = (cursor.fetchmany(ROWS_AT_ONCE) for _ in range(0, cursor.rowcount, ROWS_AT_ONCE))
        rows: Iterator[Any] = chain.from_iterable(batches)
        make: Any = tuple.__new__
        return map(make, repeat(self.row), rows) if is_positional else rows


class Reader:
    """Reads in one read-only transaction, which our own queries may do without. Keep it short."""

    def __init__(
        self,
        connection: Connection,
        transactions: Transactions | None = None,
        *,
        forgives_names: bool = False,
        fixing_role: str | None = None,
    ) -> None:
        """With no `transactions` they are the caller's job. `forgives_names` is not for text that a repair writes."""
        self._transactions = transactions
        self._connection, self._forgives_names, self.fixing_role = connection, forgives_names, fixing_role
        self.encoding = connection.info.parameter_status("server_encoding")

    def rows(self, query: Query[Row], *, schema: str | None = None, **parameters: object) -> list[Row]:
        """`schema` is that of the extension which the query uses."""
        with translated_errors(self._connection):
            return list(self.each(query, schema=schema, **parameters))

    def each(self, query: Query[Row], *, schema: str | None = None, **parameters: object) -> Iterator[Row]:
        """For more rows than are worth holding at once. They can be taken after the transaction."""
        is_unchecked = self._forgives_names and self.encoding == "SQL_ASCII"
        if not is_unchecked and not (query.is_shared and self.encoding != "UTF8"):
            with translated_errors(self._connection):
                if self._transactions:
                    self._transactions.before_own_query(needs_transaction=query.reads_settings)
                return query.run(self._connection, parameters, schema)
        # One name that cannot be converted would fail the whole statement.
        with self.attempt(undo=True):
            self.set("client_encoding", "SQL_ASCII")
            return query.run(self._connection, parameters, schema)

    def run(self, statement: str, parameters: tuple[object, ...] | None = None) -> list[tuple[Any, ...]]:
        """Runs composed text. Binary results force the extended protocol, which takes one statement only."""
        with translated_errors(self._connection):
            self._begin()
            cursor = self._connection.execute(marked(statement), parameters, binary=True)
            return [] if cursor.description is None else cursor.fetchall()

    def columns_of(self, query: str) -> list[tuple[str, str]]:
        """Each output column's name and type. No row is read."""
        with translated_errors(self._connection):
            self._begin()
            cursor = self._connection.execute(marked(f"SELECT * FROM ({query}) AS q LIMIT 0"), binary=True)
        result = cursor.pgresult
        assert result is not None
        types = [(result.ftype(place), result.fmod(place)) for place in range(result.nfields)]
        spelled = [self.run("SELECT pg_catalog.format_type(%s::oid, %s::int)", type)[0][0] for type in types]
        return [(column.name, type) for column, type in zip(cursor.description or (), spelled, strict=True)]

    def set(self, setting: str, value: str) -> None:
        self.run("SELECT pg_catalog.set_config(%s, %s, true)", (setting, value))

    def allow(self, seconds: float) -> None:
        """For each statement."""
        self.set("statement_timeout", f"{max(1, round(1000 * seconds))}ms")
        self._connection.reply_timeout = max(seconds, STATEMENT_SECONDS) + GRACE_SECONDS

    def end_transaction(self) -> None:
        """Gives up its locks, and what was `set`. The next read begins another. Not inside an attempt."""
        if self._transactions:
            self._transactions.end()

    def _begin(self) -> None:
        if self._transactions:
            self._transactions.begin()

    @contextmanager
    def attempt(self, *, undo: bool = False) -> Iterator[None]:
        """A failure inside leaves the transaction usable. `undo` also takes back what was `set` inside."""
        if (own := self._transactions) and own.is_session_ours and not own.is_open and not undo:
            try:
                yield
            except QueryFailed:
                own.end()  # If one was begun inside, it holds nothing else.
                raise
            return
        with translated_errors(self._connection):
            self._begin()
            with self._connection.transaction(force_rollback=undo):
                yield


@contextmanager
def translated_errors(connection: Connection) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if connection.unanswered:
            raise Frozen(NO_ANSWER) from None
        if connection.closed:
            raise Unreachable("The connection to PostgreSQL was lost: check that the server is running.") from None
        message = error.diag.message_primary or str(error)
        raise QueryFailed(without_values(message), error.sqlstate or "") from None
