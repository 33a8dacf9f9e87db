"""The watching role's connections: capped, read-only, and with timeouts on everything."""

import re
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from pydantic import SecretStr

from monitor.db.credentials import Login
from monitor.db.dsn import address_of
from monitor.db.reader import Reader, translated_errors
from monitor.db.timeouts import NO_ANSWER, Connection, ConnectionCap
from monitor.db.transactions import GRACE_SECONDS, STATEMENT_SECONDS, Transactions
from monitor.errors import CannotSee, Frozen, LoginRejected, QueryFailed, ServerFull, Unreachable
from monitor.providers import is_neons_direct_endpoint

APPLICATION_NAME = "pgmedic"
CONNECT_TIMEOUT_SECONDS = 5
TURN_TIMEOUT_SECONDS = 20
KEPT_CONNECTIONS, PASSING_CONNECTIONS = 2, 2

CONSOLE_REFUSAL = "does not admit this role to PgBouncer's console"
_REJECTIONS = (
    ("password authentication failed", "rejected the password", "correct the role or password in the DSN or ~/.pgpass"),
    ("no password supplied", "wants a password", "put it in the DSN, ~/.pgpass or PGPASSWORD"),
    ("pg_hba.conf", "does not admit this role from this host", "add a line for it to pg_hba.conf and reload"),
    ("authentication failed", "rejected the login", "check the DSN's role against pg_hba.conf"),
    (r'database ".*" does not exist', "has no such database", "correct the database name in the DSN"),
    (r'role ".*" does not exist', "has no such role", "correct the DSN, or create the role"),
    ("not permitted to log in", "does not let this role log in", "run ALTER ROLE ... LOGIN"),
    ("permission denied for database", "keeps this role out of the database", "run GRANT CONNECT ON DATABASE"),
    ("(FATAL|ERROR): +not allowed", CONSOLE_REFUSAL, "add it to stats_users"),
    (
        "(FATAL|ERROR): +no such (user|database)",
        "has no such user or database",
        "correct the DSN, or PgBouncer's files",
    ),
    ("invalid .* value|service .* not found", "was not tried, as an option in the DSN is invalid", "correct the DSN"),
)
_FULL = (
    "too many (clients|connections)|slots are reserved",
    "has no free connection",
    "end an idle session to free one",
)
_POOLER_FULL = (
    "max_client_conn",
    "is behind a PgBouncer that is at max_client_conn",
    "raise that, or connect directly",
)
_SILENT = ("timeout", "did not answer in time", "check that it is running and that no firewall is in the way")
_OUTAGES = (
    ("starting up|shutting down|recovery mode|not yet accepting", "is starting or stopping", "wait, or read its log"),
    ("resolve|translate host", "has a host name that does not resolve", "correct the host in the DSN"),
    ("SSL|certificate", "could not be reached over TLS", "check the DSN's sslmode and sslrootcert against the server"),
    ("", "is not accepting connections", "start it, or correct the host and port in the DSN"),
)


class _LenientTextLoader(Loader):
    """Shared catalogs, and a SQL_ASCII database's own, hold text in any encoding."""

    def load(self, data: Buffer) -> str:
        return str(data, "utf-8", "replace")


def connect(login: Login, database: str | None, application: str) -> Connection:
    password = login.password()
    try:
        return _connect(login.dsn, password, database, application)
    except LoginRejected:
        if (newer := login.password(was_rejected=True)) == password:
            raise
        return _connect(login.dsn, newer, database, application)


def _connect(dsn: SecretStr, password: str | None, database: str | None, application: str) -> Connection:
    """Turns libpq's errors, which can quote the DSN, into one sentence of our own."""
    try:
        connection = Connection.connect(
            dsn.get_secret_value(),
            dbname=database,
            password=password,
            application_name=application,
            connect_timeout=CONNECT_TIMEOUT_SECONDS,
            client_encoding="utf8",
            keepalives_idle=15,
            tcp_user_timeout=30_000,
            autocommit=True,
            prepare_threshold=None,
        )
    except psycopg.Error as error:
        known = [
            (ServerFull, *_FULL),
            (ServerFull, *_POOLER_FULL),
            *((LoginRejected, *r) for r in _REJECTIONS),
            (Frozen, *_SILENT),
            *((Unreachable, *r) for r in _OUTAGES),
        ]
        failure, _, problem, fix = next(row for row in known if re.search(row[1], str(error)))
        asked_for = f" (database {database})" if database else ""
        raise failure(f"PostgreSQL at {address_of(dsn)}{asked_for} {problem}: {fix}.") from None
    for text_type in ("text", "name"):
        connection.adapters.register_loader(text_type, _LenientTextLoader)
    return connection


def is_pooled(connection: Connection) -> bool:
    """A pooler makes up the process id that it gives a client."""
    if is_neons_direct_endpoint(connection.info.host, connection.info.options):
        return False
    usual, connection.reply_timeout = connection.reply_timeout, STATEMENT_SECONDS + GRACE_SECONDS
    ((pid,),) = Reader(connection).run("SELECT pg_catalog.pg_backend_pid()")
    connection.reply_timeout = usual
    return bool(pid != connection.info.backend_pid)


@dataclass
class _PersistentConnection:
    lock: threading.Lock = field(default_factory=threading.Lock)
    transactions: Transactions | None = None


class Server:
    """Two connections stay open to the DSN's database, so that a full server can still be seen.

    Other databases get one for the length of a read, so that they can still be dropped. That makes four at most.
    """

    def __init__(self, login: Login, fixing_role: str | None = None) -> None:
        """If the login has the rights of `fixing_role`, the guard lets no application's code run under it."""
        self._login, self._fixing_role = login, fixing_role
        self._sampling, self._general = _PersistentConnection(), _PersistentConnection()
        self._passing = threading.BoundedSemaphore(PASSING_CONNECTIONS)
        self._cap = ConnectionCap(KEPT_CONNECTIONS + PASSING_CONNECTIONS)
        self.home_database: str | None = None
        self.connects = 0
        """Of the kept connections."""
        self.sessions_begun = self.transactions_begun = 0
        self.is_pooled: bool | None = None
        """None until a statement has been answered."""

    @property
    def is_connected(self) -> bool:
        return self._sampling.transactions is not None

    @contextmanager
    def read(self, database: str | None = None, *, sampling: bool = False, passing: bool = False) -> Iterator[Reader]:
        """`sampling` takes the connection that nothing slow ever uses, and `passing` neither of the kept ones.

        Reads must not nest.
        """
        if database in (None, self.home_database) and not passing:
            kept = self._sampling if sampling else self._general
            with _acquired(kept.lock), self._reader(self._live(kept), forgives_names=True) as reader:
                yield reader
            return
        with _acquired(self._passing):
            connection = self._open(database)
            try:
                with self._reader(Transactions(connection), forgives_names=not passing) as reader:
                    yield reader
            finally:
                self._cap.give_back(connection)

    @contextmanager
    def _reader(self, transactions: Transactions, *, forgives_names: bool) -> Iterator[Reader]:
        try:
            yield Reader(
                transactions.connection, transactions, forgives_names=forgives_names, fixing_role=self._fixing_role
            )
        finally:
            transactions.end()
            self.transactions_begun, transactions.count = self.transactions_begun + transactions.count, 0

    def _open(self, database: str | None) -> Connection:
        self._cap.take()
        try:
            connection = connect(self._login, database, APPLICATION_NAME)
        except BaseException:
            self._cap.give_back(None)
            raise
        self.sessions_begun += 1
        return connection

    def _live(self, kept: _PersistentConnection) -> Transactions:
        if own := kept.transactions:
            was_open = not own.connection.closed
            try:
                with translated_errors(own.connection):
                    if not own.is_session_ours or not was_open or _has_news(own.connection):
                        own.begin()
                return own
            except CannotSee as failure:  # The server restarted, froze or ended the session since the last read.
                self._drop(kept)
                if was_open and isinstance(failure, Frozen):
                    raise
        kept.transactions = own = Transactions(self._open(None))
        self.home_database = own.connection.info.dbname
        self.connects += 1
        with suppress(QueryFailed):
            self.is_pooled = is_pooled(own.connection)
        # In another encoding each sample ends in a rollback, after which the driver would prepare it again.
        if own.connection.info.parameter_status("server_encoding") == "UTF8" and self.is_pooled is False:
            with translated_errors(own.connection):
                own.take_session()
        return own

    def _drop(self, kept: _PersistentConnection) -> None:
        if kept.transactions:
            self._cap.give_back(kept.transactions.connection)
            kept.transactions = None

    def close(self) -> None:
        for kept in (self._sampling, self._general):
            with suppress(CannotSee), _acquired(kept.lock):
                self._drop(kept)
        self._cap.close()


def _has_news(connection: Connection) -> bool:
    """A server says nothing to an idle session, except that it ends."""
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return bool(poll.poll(0))


@contextmanager
def _acquired(lock: "threading.Lock | threading.BoundedSemaphore") -> Iterator[None]:
    if not lock.acquire(timeout=TURN_TIMEOUT_SECONDS):
        raise Frozen(NO_ANSWER)
    try:
        yield
    finally:
        lock.release()
