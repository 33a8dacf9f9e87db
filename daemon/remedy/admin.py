"""The fixing role's connection: the only one that can change anything."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psycopg

from daemon.progress import Progress
from daemon.remedy.guards import Guards
from diagnosis.fixes.actions.base import Reach
from monitor import units
from monitor.collectors.disks import MOUNTS, DiskCollector, mount_holding
from monitor.db.connection import connect, is_pooled
from monitor.db.credentials import Login
from monitor.db.facts import read_facts
from monitor.db.reader import Reader, marked, translated_errors
from monitor.db.timeouts import Connection
from monitor.errors import CannotSee, QueryFailed, Refused, StoreError
from monitor.watcher import Watcher
from monitor.workload.sessions import FIX_APPLICATION_NAME

BRIEF_LOCK_SECONDS = 1
"""For a lock that others would queue behind."""
BRIEF_LOCK_ATTEMPTS = 5
LONG_LOCK_SECONDS = 60
"""For a wait that blocks nobody, as when a concurrent index build waits for older transactions."""
BRIEF_WORK_SECONDS, LONG_WORK_SECONDS = 10, 6 * 3600
TOLERATED_QUEUE_SECONDS = 1.0
POOLER_ADVICE = "point it at PostgreSQL's own port."
_GUARD_PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class FixControls:
    """What the fixing role's session needs from the fix that it runs."""

    watcher: Watcher
    guards: Guards
    stop: threading.Event
    progress: Progress
    journal: Callable[[str], None]
    """Called with each statement before it runs."""
    is_automatic: bool


class AdminSession:
    def __init__(self, connection: Connection, context: FixControls) -> None:
        self.watcher, self.guards, self.is_automatic = context.watcher, context.guards, context.is_automatic
        self.reader, self._connection, self._context = Reader(connection), connection, context
        self.rows_changed = 0
        """By the last statement."""
        self.set(search_path="pg_catalog", standard_conforming_strings="on", client_min_messages="warning")
        self._limit(BRIEF_LOCK_SECONDS, BRIEF_WORK_SECONDS)
        self.set(jit="off")  # Compiling a recursive query over the catalog takes seconds.
        # If we hang or our host is lost, a repair must not keep its locks.
        self.set(idle_in_transaction_session_timeout=f"{BRIEF_WORK_SECONDS}s")
        # If we are killed, the server then stops our statement too. Not every platform has it.
        with suppress(QueryFailed):
            self.set(client_connection_check_interval="1s")
        self.facts = read_facts(self.reader)
        ((pid, started_at, self.is_superuser),) = self.reader.run(
            """SELECT pid, extract(epoch FROM backend_start)::float8, current_setting('is_superuser') = 'on'
               FROM pg_stat_activity WHERE pid = pg_backend_pid()"""
        )
        self.backend: tuple[int, float] = pid, started_at

    def set(self, **settings: str) -> None:
        for name, value in settings.items():
            self.reader.run("SELECT pg_catalog.set_config(%s, %s, false)", (name, value))

    def _limit(self, lock_seconds: float, statement_seconds: float) -> None:
        self.set(lock_timeout=f"{lock_seconds}s", statement_timeout=f"{statement_seconds}s")

    def require_server(self, system_id: str | None) -> None:
        watched = self.watcher.target.known_facts()
        if None in (self.facts.started_at, watched.started_at):
            raise Refused("admin_dsn may lead to another server: let both roles call pg_postmaster_start_time().")
        if not self.facts.is_same_server(watched):
            raise Refused("admin_dsn leads to another server than dsn does: point both at the same one.")
        if system_id not in (self.facts.system_id, watched.system_id):
            raise Refused("This is not the server that was diagnosed: diagnose again.")

    def require_no_promotion(self, timeline: str | None) -> None:
        # One role may be able to read the timeline, and the other not.
        is_as_watched = timeline is not None and timeline == self.watcher.target.known_facts().timeline
        if self.facts.timeline != timeline and not is_as_watched:
            raise Refused("There has been a promotion or a failover since the diagnosis: diagnose again.")

    def terminate_own_backend(self, backend: tuple[int, float]) -> None:
        """A statement can outlive the connection that sent it."""
        found = "FROM pg_stat_activity WHERE pid = %s AND extract(epoch FROM backend_start)::float8 = %s"
        self.reader.run(f"SELECT pg_terminate_backend(pid, 5000) {found}", backend)
        if self.reader.run(f"SELECT {found}", backend):
            raise CannotSee(f"pid {backend[0]} is still running the fix")

    def require_primary(self) -> None:
        if self.facts.is_standby:
            raise Refused("The server is a standby: run the fix's SQL on the primary.")

    def require_table(self, name: str, oid: int, *, or_database_owner: bool = False) -> None:
        found = self.reader.run(
            """SELECT pg_has_role(c.relowner, 'USAGE'), pg_has_role(d.datdba, 'USAGE'), c.relowner::regrole::text
               FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace, pg_database AS d
               WHERE c.oid = %s::oid AND format('%%I.%%I', n.nspname, c.relname) = %s
                 AND d.datname = current_database()""",
            (oid, name),
        )
        if not found:
            raise Refused(f"{name} was dropped, renamed or replaced since the diagnosis: diagnose again.")
        owns_table, owns_database, owner = found[0]
        if not owns_table and not (or_database_owner and owns_database):
            raise Refused(f"The fixing role does not own {name}: GRANT {owner} TO {self.facts.role};")

    def require_unprotected(self, oid: int) -> None:
        """A partition is as protected as its table, and a table as its partitions."""
        family = self.reader.run(
            """SELECT format('%%I.%%I', n.nspname, c.relname)
               FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
               WHERE c.oid IN (SELECT relid FROM pg_partition_ancestors(%s::oid)
                               UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = %s::oid)""",
            (oid, oid),
        )
        self.guards.require_unprotected(Reach(tuple(name for (name,) in family)))

    def require_unprotected_login(self, role: str) -> None:
        """No view shows a SET ROLE, so a session is as protected as any role that it can become."""
        reachable = self.reader.run(
            """WITH RECURSIVE roles (oid) AS (
                   SELECT oid FROM pg_roles WHERE rolname = %s
                   UNION SELECT roleid FROM pg_auth_members JOIN roles ON member = roles.oid)
               SELECT pg_get_userbyid(oid)::text FROM roles""",
            (role,),
        )
        for (name,) in reachable:
            if protection := self.guards.protection_of(Reach(roles=(name,))):
                acting = "" if name == role else f", and role {role} can act as it"
                raise Refused(f"It does not run, since {protection}{acting}.")

    def free_bytes(self, content: str) -> int | None:
        """On the file system that holds it. None where the host cannot be seen."""
        asked_at = time.time()
        self.watcher.collect(DiskCollector)
        at, mounts = self.watcher.target.history.latest(MOUNTS) or (0, [])
        mount = mount_holding(mounts, content) if at >= asked_at else None
        return mount.free_bytes if mount else None

    def execute_or_refuse(self, statement: str, advice: str) -> None:
        """For a fix's first statement, when only running it shows whether the role has the privilege."""
        try:
            self.execute(statement, lock_seconds=BRIEF_LOCK_SECONDS, seconds=BRIEF_WORK_SECONDS)
        except QueryFailed as failure:
            if not failure.is_denied:
                raise
            raise Refused(f"The fixing role may not do that ({failure}): {advice}") from None

    def execute(
        self, statement: str, *, lock_seconds: float, is_cleanup: bool = False, seconds: float = LONG_WORK_SECONDS
    ) -> list[str]:
        """Returns the server's warnings. Cancelled if it blocks a client, or on a stop unless it is cleanup."""
        warnings: list[str] = []
        cancelled: list[str] = []
        done = threading.Event()

        def note(notice: psycopg.errors.Diagnostic) -> None:
            warnings.append(notice.message_primary or "")

        def guard() -> None:
            waited = 0.0
            while not done.wait(_GUARD_PAUSE_SECONDS):
                waited += _GUARD_PAUSE_SECONDS
                if waited % 5 == 0:
                    self._context.progress(f"Still running after {units.duration(waited)}: {statement}")
                if reason := self._reason_to_cancel(is_cleanup):
                    cancelled.append(reason)
                    with suppress(psycopg.Error):
                        self._connection.cancel_safe(timeout=5)

        self._context.progress(f"Running: {statement}")
        self._context.journal(statement)
        self._limit(lock_seconds, seconds)
        self._connection.add_notice_handler(note)
        guarding = threading.Thread(target=guard, name="fix guard", daemon=True)
        guarding.start()
        try:
            with translated_errors(self._connection):
                self.rows_changed = self._connection.execute(marked(statement), binary=True).rowcount
        except QueryFailed as failure:
            raise QueryFailed(cancelled[0] if cancelled else str(failure), failure.sqlstate) from None
        finally:
            done.set()
            guarding.join()
            self._connection.remove_notice_handler(note)
        self._limit(BRIEF_LOCK_SECONDS, BRIEF_WORK_SECONDS)
        return warnings

    def execute_briefly_locking(self, statement: str, *, is_cleanup: bool = False) -> None:
        for attempts_left in reversed(range(BRIEF_LOCK_ATTEMPTS)):
            try:
                self.execute(statement, lock_seconds=BRIEF_LOCK_SECONDS, is_cleanup=is_cleanup)
                return
            except QueryFailed as failure:
                if failure.sqlstate != "55P03" or not attempts_left:
                    raise
                time.sleep(BRIEF_LOCK_SECONDS)  # Lets the sessions that queued behind the attempt run.

    def _reason_to_cancel(self, is_cleanup: bool) -> str | None:
        if self._context.stop.is_set() and not is_cleanup:
            return "pgmedic was told to stop"
        with suppress(StoreError):
            if not is_cleanup and (pause := self.guards.pause()):
                return pause
        with suppress(CannotSee):
            sample, pid = self.watcher.sessions_now(), self.backend[0]
            for session in sample.sessions:
                lock = sample.awaited.get(session.pid)
                has_waited = lock is not None and lock.wait_seconds >= TOLERATED_QUEUE_SECONDS
                if session.is_client and pid in session.blocked_by and has_waited:
                    return f"it was cancelled because it was blocking pid {session.pid}"
        return None


@contextmanager
def open_admin(login: Login, database: str | None, context: FixControls) -> Iterator[AdminSession]:
    try:
        connection = connect(login, database, FIX_APPLICATION_NAME)
    except CannotSee as failure:
        raise type(failure)(f"With admin_dsn, {failure}") from None
    with connection:
        # A build cannot run in a transaction, so its timeouts are the session's, and would pass to other clients.
        if is_pooled(connection):
            raise Refused(f"admin_dsn leads through a pooler: {POOLER_ADVICE}")
        yield AdminSession(connection, context)
