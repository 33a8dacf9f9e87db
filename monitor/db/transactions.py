"""The read-only transactions of one watching connection, and the settings that make them harmless."""

import sys

import psycopg
from psycopg.pq import TransactionStatus

from monitor.db.timeouts import Connection

OWN_MARK = "/* pgmedic */"
STATEMENT_SECONDS = 5
GRACE_SECONDS = 3
"""After a statement's timeout, for the server to say so."""

_SETTINGS = {
    "statement_timeout": f"{STATEMENT_SECONDS}s",
    "lock_timeout": "250ms",
    "idle_in_transaction_session_timeout": "30s",
    "search_path": "pg_catalog, pg_temp",
    "standard_conforming_strings": "on",
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
}
# From PostgreSQL 15 on, the default copies each relation's statistics before it reads one of them.
_NO_SNAPSHOT = {"stats_fetch_consistency": "none"}
_READ_ONLY = "default_transaction_read_only"


def _set_all(settings: dict[str, str], *, is_local: bool) -> str:
    calls = (f"pg_catalog.set_config('{name}', '{value}', {is_local})" for name, value in settings.items())
    return f"SELECT {OWN_MARK} {', '.join(calls)}"


class Transactions:
    """By default every read is in a transaction with SET LOCAL, which is all that survives a transaction pooler."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        settings = _SETTINGS | (_NO_SNAPSHOT if connection.info.server_version >= 150000 else {})
        self._begin, self._commit = f"BEGIN READ ONLY; {_set_all(settings, is_local=True)}", "COMMIT"
        self._for_the_session = _set_all(settings | {_READ_ONLY: "on"}, is_local=False)
        self.is_open = self.is_session_ours = False
        self.count = 0
        self._reset_timeout()

    def take_session(self) -> None:
        """For a connection that stays open, and is no pooler's.

        Our own queries are then prepared and need no BEGIN: round trips and planning are most of what they cost.
        """
        self.connection.execute(self._for_the_session, prepare=False)
        self.connection.prepare_threshold, self.is_session_ours = sys.maxsize, True
        # A diagnosis must see whether the server has that setting on.
        self._begin += f", pg_catalog.set_config('{_READ_ONLY}', NULL, true)"
        # Planning can run an application's function, and that can change the session's settings.
        self._commit = f"{self._for_the_session}; COMMIT"

    def before_own_query(self, *, needs_transaction: bool) -> None:
        if needs_transaction or not self.is_session_ours:
            self.begin()
        self.count += not self.is_open

    def begin(self) -> None:
        if not self.is_open:
            self.is_open, self.count = True, self.count + 1
            self.connection.execute(self._begin, prepare=False)

    def end(self) -> None:
        """Nothing was written, but a rollback each second would show in the user's own dashboards."""
        if self.is_open:
            self.is_open, has_failed = False, self.connection.info.transaction_status == TransactionStatus.INERROR
            try:
                self.connection.execute("COMMIT" if has_failed else self._commit, prepare=False)
            except psycopg.Error:
                self.connection.close()
            self._reset_timeout()

    def _reset_timeout(self) -> None:
        self.connection.reply_timeout = STATEMENT_SECONDS + GRACE_SECONDS
