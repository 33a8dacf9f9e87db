"""PgBouncer's admin console. It speaks only the simple query protocol, and has no transactions."""

from contextlib import closing, suppress

from psycopg.rows import dict_row

from monitor.config import TargetConfig
from monitor.db.connection import APPLICATION_NAME, CONSOLE_REFUSAL, Server, connect
from monitor.db.credentials import Login
from monitor.db.dsn import address_of
from monitor.db.reader import translated_errors
from monitor.db.timeouts import Connection
from monitor.db.transactions import STATEMENT_SECONDS
from monitor.errors import CannotSee, Frozen, LoginRejected, QueryFailed, ServerFull, Unreachable

DATABASE = "pgbouncer"
_SERVER_STATES = ("active", "active_cancel", "being_canceled", "idle", "used", "tested")

Row = dict[str, str]
"""By column name, since each version has other columns. NULL is empty."""


def number(row: Row, column: str) -> int:
    """0 for a column that this version lacks."""
    return int(row.get(column) or 0)


def servers_in(pool: Row) -> int:
    """Those that have logged in."""
    return sum(number(pool, f"sv_{state}") for state in _SERVER_STATES)


class Console:
    """One connection stays open, since PgBouncer logs each login."""

    def __init__(self, login: Login) -> None:
        self._login, self.address = login, address_of(login.dsn)
        self._connection: Connection | None = None
        self._unknown: set[str] = set()

    def show(self, what: str) -> list[Row]:
        """Raises LoginRejected if it is up and keeps us out, and any other Unreachable if it is down."""
        if self._connection is not None:
            try:
                return self._show(self._connection, what)
            except Frozen:
                raise
            except Unreachable:  # It was restarted, or closed an idle client.
                pass
        self._connection, self._unknown = self._connect(), set()
        return self._show(self._connection, what)

    def show_if_known(self, what: str) -> list[Row] | None:
        """For what older versions lack. They log the error, so it is asked once on each connection."""
        if what not in self._unknown:
            with suppress(QueryFailed):
                return self.show(what)
            self._unknown.add(what)
        return None

    def _connect(self) -> Connection:
        self._login.password()  # A file that cannot be read has its own message.
        try:
            connection = connect(self._login, DATABASE, APPLICATION_NAME)
        except (LoginRejected, ServerFull):
            raise LoginRejected(f"{self.address} rejected the login to PgBouncer's console") from None
        except Unreachable as outage:
            problem = str(outage).rpartition(": ")[0].replace("PostgreSQL", "PgBouncer", 1)
            raise type(outage)(problem.replace(f" (database {DATABASE})", "", 1)) from None
        connection.reply_timeout = STATEMENT_SECONDS
        return connection

    def _show(self, connection: Connection, what: str) -> list[Row]:
        try:
            with translated_errors(connection):
                # With no parameters, and not prepared, the driver sends a simple query.
                rows = connection.cursor(row_factory=dict_row).execute(f"SHOW {what}", prepare=False).fetchall()
        except Unreachable as outage:
            self.close()
            problem = "has stopped answering" if isinstance(outage, Frozen) else "closed the connection"
            raise type(outage)(f"PgBouncer at {self.address} {problem}") from None
        return [{name: "" if value is None else str(value) for name, value in row.items()} for row in rows]

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()
            if connection.unanswered:
                connection.unanswered.close()


def is_waiting_in_pgbouncer(config: TargetConfig, server: Server, outage: Unreachable | None) -> bool:
    """PgBouncer admits a client to its console, or refuses that, with no server's help."""
    if not isinstance(outage, Frozen) or server.is_pooled is False:
        return False
    login = Login(config.dsn, config.password_file, config.password_command)
    try:
        with closing(connect(login, DATABASE, APPLICATION_NAME)) as connection:
            return "bouncer" in (connection.info.parameter_status("server_version") or "")
    except CannotSee as failure:
        return CONSOLE_REFUSAL in str(failure)
