"""Changes a setting of the server, a role or a database. It never overwrites somebody else's change."""

import time
from datetime import datetime

from daemon.remedy.actions.base import Runner
from daemon.remedy.admin import BRIEF_LOCK_SECONDS
from daemon.remedy.reloads import require_no_pending_edit
from diagnosis.fixes.actions.settings import WAL_SHARE_OF_FREE, SetSetting
from monitor import units
from monitor.collectors.settings import SCOPED_QUERY
from monitor.db.reader import Reader
from monitor.errors import QueryFailed, Refused
from monitor.workload.protection import protects_data

RELOAD_SECONDS = 5


def _value(action: SetSetting, reader: Reader) -> str | None:
    if (scope := action.scope) is None:
        return str(reader.run("SELECT reset_val FROM pg_settings WHERE name = %s", (action.name,))[0][0])
    own = (one for one in reader.rows(SCOPED_QUERY) if (one.role, one.database) == (scope.role, scope.database))
    return next((one.value for one in own if one.name == action.name), None)


def _is_untouched(action: SetSetting, reader: Reader) -> bool:
    return _value(action, reader) == (action.was if action.scope else action.shown_before)


def _is_as_proposed(action: SetSetting, reader: Reader) -> bool:
    if action.scope or action.shown is not None:
        return _value(action, reader) == (action.value if action.scope else action.shown)
    altered = "SELECT FROM pg_settings WHERE name = %s AND sourcefile LIKE '%%/postgresql.auto.conf'"
    return not reader.run(altered, (action.name,))


class SetSettingRunner(Runner[SetSetting]):
    def recheck(self) -> None:
        action = self.action
        self.admin.require_primary()
        if protects_data(action.name):
            raise Refused(f"{action.name} guards durability, backups or replication, and is never touched.")
        if not _is_untouched(action, self.admin.reader):
            raise Refused(f"{action.label} has been changed since the diagnosis: diagnose again.")
        if action.scope is None:
            self._require_reloadable()
        elif action.scope.role:
            self.admin.require_unprotected_login(action.scope.role)
        free = self.admin.free_bytes("WAL") if action.name == "max_wal_size" else None
        if free is not None and int(action.shown or 0) * 2**20 > WAL_SHARE_OF_FREE * free:
            raise Refused(f"The WAL's disk has only {units.size(free)} free now: make room first.")

    def _require_reloadable(self) -> None:
        reader = self.admin.reader
        if (manager := self.admin.watcher.target.managed_by) != "none":
            raise Refused(f"The server's settings are managed by {manager}: diagnose again to get its command.")
        if not reader.run("SELECT has_function_privilege('pg_reload_conf()', 'EXECUTE')")[0][0]:
            grant = f"GRANT EXECUTE ON FUNCTION pg_reload_conf() TO {self.admin.facts.role};"
            raise Refused(f"The fixing role may not reload the configuration: {grant}")
        require_no_pending_edit(self.admin)

    def apply(self) -> None:
        change, *reload = self.action.statements()
        advice = "give it CREATEROLE and ADMIN on that role, or ownership of that database."
        if reload:
            # Measuring and trials have taken time since the recheck.
            require_no_pending_edit(self.admin)
            advice = (
                f"GRANT ALTER SYSTEM ON PARAMETER {self.action.name} TO {self.admin.facts.role}; (from PostgreSQL 15)."
            )
        self.admin.execute_or_refuse(change, advice)
        if reload:
            self._reload(reload[0])

    def _reload(self, statement: str) -> None:
        loaded, deadline = "SELECT pg_conf_load_time()", time.monotonic() + RELOAD_SECONDS
        before = self.admin.reader.run(loaded)
        self.admin.execute(statement, lock_seconds=BRIEF_LOCK_SECONDS, is_cleanup=True)
        while self.admin.reader.run(loaded) == before and time.monotonic() < deadline:
            time.sleep(0.02)

    def undo(self) -> None:
        action, reader = self.action, self.admin.reader
        if not _is_as_proposed(action, reader) and not _is_untouched(action, reader):
            raise Refused(f"{action.label} has been changed since the fix, and an undo would lose that: do it by hand.")
        change, *reload = action.undo()
        # Where the server has not loaded the change, the file alone is put back.
        must_reload = bool(reload) and not _is_untouched(action, reader)
        if must_reload:
            require_no_pending_edit(self.admin)
        self.admin.execute(change, lock_seconds=BRIEF_LOCK_SECONDS, is_cleanup=True)
        if must_reload:
            self._reload(reload[0])

    def recover(self) -> bool:
        if not _is_untouched(self.action, self.admin.reader):
            return True
        # It may be written to the file, and not yet loaded. A role that may not undo it has not written it.
        if self.action.scope is None:
            try:
                self.undo()
            except QueryFailed as failure:
                if not failure.is_denied:
                    raise
        return False

    @staticmethod
    def applied_by_others(action: SetSetting, reader: Reader, since: datetime) -> str | None:
        """Any value will do for a size that was to be tuned."""
        if _is_untouched(action, reader) or not (action.knob or _is_as_proposed(action, reader)):
            return None
        return f"{action.label} became {_value(action, reader) or 'unset'}"
