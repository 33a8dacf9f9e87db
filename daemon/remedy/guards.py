"""What keeps a fix from running: at all, or automatically."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

from daemon.remedy.config import FixesConfig
from daemon.silences.selectors import is_listed, spellings_of
from daemon.silences.silencer import Silencer
from daemon.store.incidents import IncidentStore
from diagnosis.causes.findings import OTHER
from diagnosis.fixes.actions.base import EVERY_TABLE, Reach
from monitor import units
from monitor.errors import Refused
from reports.causes import CauseRecord, FixRecord
from reports.incident import Incident

HOUR, MEMORY_SECONDS = 3600, 7 * 86400
PAUSED = "fixes were paused by {}, until somebody runs `daemon resume`"
DISPUTED = "the model disputes its cause"


class Guards:
    def __init__(self, target: str, config: FixesConfig, store: IncidentStore, silencer: Silencer) -> None:
        self._target, self._config, self._store, self._silencer = target, config, store, silencer

    def protection_of(self, reach: Reach) -> str | None:
        config = self._config
        for table in reach.tables:
            if table == EVERY_TABLE and config.protected_tables:
                return "it would touch the tables in fixes.protected_tables"
            if is_listed(spellings_of(table), config.protected_tables):
                return f"{table} is in fixes.protected_tables"
        if is_listed(reach.roles, config.protected_roles):
            return f"role {reach.roles[0]} is in fixes.protected_roles"
        if is_listed(reach.applications, config.protected_applications):
            return f"{reach.applications[0]} is in fixes.protected_applications"
        return None

    def require_unprotected(self, reach: Reach) -> None:
        if protection := self.protection_of(reach):
            raise Refused(f"It does not run, since {protection}.")

    def ban_on(self, cause: CauseRecord, fix: FixRecord) -> str | None:
        kind = OTHER if cause.found_by == "llm" else cause.kind  # A model can call its cause anything.
        if self._config.kinds is not None and kind not in self._config.kinds:
            return f"{kind} is not in fixes.kinds"
        return self.protection_of(fix.action.reach)

    def pause(self) -> str | None:
        paused_by = self._store.journal.paused_by()
        return PAUSED.format(paused_by) if paused_by else None

    def require_allowed(self, cause: CauseRecord, fix: FixRecord) -> None:
        if reason := self.ban_on(cause, fix) or self.pause():
            raise Refused(f"It does not run, since {reason}.")

    def screen(self, incident: Incident) -> None:
        """Turns each offer that may never run into advice, and puts one that may in its place."""
        for cause in incident.causes:
            was_runnable = cause.fix is not None and cause.fix.is_untried
            for fix in cause.fixes:
                if fix.is_untried and (ban := self.ban_on(cause, fix)):
                    fix.risk, fix.cost = "manual", f"{fix.cost} pgmedic does not run it, since {ban}."
            allowed = [fix for fix in cause.fixes if fix.is_untried and not fix.is_follow_up]
            if was_runnable and allowed and allowed[0] is not cause.fix:
                cause.fix, cause.other_fixes = allowed[0], [fix for fix in cause.fixes if fix is not allowed[0]]

    def hold_on(self, incident: Incident, cause: CauseRecord, fix: FixRecord) -> str | None:
        """Why it must wait for a person, or for a better time."""
        earlier = self._store.with_fixes_since(self._target, time.time() - MEMORY_SECONDS)
        return next(self._holds(incident, cause, fix, earlier), None)

    def _holds(self, incident: Incident, cause: CauseRecord, fix: FixRecord, earlier: list[Incident]) -> Iterator[str]:
        config, now = self._config, datetime.now(UTC)
        if reason := self.ban_on(cause, fix):
            yield reason
        if cause.dispute:
            yield DISPUTED
        if taken := incident.closed or incident.acknowledged:
            yield f"the incident was {taken.deed.lower()} by {taken.by}"
        for other in self._store.open_with_cause(self._target, cause.signature):
            if other.acknowledged:
                yield f"the same cause was acknowledged by {other.acknowledged.by}, in incident {other.id}"
        if reason := self._silencer.hold_on(incident, cause, now):
            yield reason
        if (precedent := self._store.precedent(incident, cause.signature)) and precedent.rejection:
            yield f"this cause was rejected before: {precedent.rejection}"
        run = [
            (other, known, done, (now - done.applied_at).total_seconds())
            for other in earlier
            for known in other.causes
            for done in known.fixes
            if done.applied_at
        ]
        for other, known, done, ago in run:
            if done.id == fix.id and done.outcome in ("undone", "unchanged", "failed"):
                yield f"it was tried in incident {other.id}, and ended as {done.outcome}"
            if done.outcome == "undone" and done.is_undone_on_request and known.signature == cause.signature:
                yield f"somebody undid a fix for this cause, in incident {other.id}"
            if done.is_in_place and (thing := _conflict(fix, done)):
                yield f"it would reverse a fix to {thing} in incident {other.id}"
            is_repeat = done.id == fix.id or (other.id != incident.id and known.object == cause.object)
            if is_repeat and ago < config.cool_down:
                yield f"{cause.object} had a fix less than {units.duration(config.cool_down)} ago (fixes.cool_down)"
        if sum(bool(done.applied_at) and not done.is_follow_up for done in cause.fixes) >= config.max_attempts:
            yield f"this cause has had its limit of {config.max_attempts} attempts (fixes.max_attempts)"
        if sum(done.was_unasked and ago < HOUR for *_, done, ago in run) >= config.max_per_hour:
            yield f"the last hour's limit of {config.max_per_hour} is used up (fixes.max_per_hour)"
        if config.windows and not any(window.contains(now) for window in config.windows):
            yield "this is outside fixes.windows"
        if reason := self.pause():
            yield reason


def _conflict(fix: FixRecord, done: FixRecord) -> str | None:
    if fix.action.in_database != done.action.in_database:
        return None
    theirs = done.action.stance
    return next((thing for thing, way in fix.action.stance.items() if theirs.get(thing, way) != way), None)
