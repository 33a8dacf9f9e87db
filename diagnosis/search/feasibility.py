"""Before a fix is offered: can it work now? One that cannot becomes advice, which says what to do first."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from diagnosis.causes.findings import Finding
from diagnosis.fixes.actions.maintenance import Vacuum
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.fixes.measures import VacuumCatchesUp
from diagnosis.fixes.needs import Need, needs_of, writes
from diagnosis.tools.observations import Observations
from diagnosis.tools.vacuum.dead_rows import DeadSpace, FreezeState
from diagnosis.tools.vacuum.upkeep import INDEX_ENTRY_BYTES, Readiness, least_copy_bytes, read_readiness
from monitor import units
from monitor.artifacts import Artifact, session_artifact
from monitor.collectors.disks import MOUNTS, mount_holding
from monitor.collectors.horizon import HORIZON, Holder, holders_of
from monitor.db.reader import Reader
from monitor.errors import CannotSee
from monitor.workload.table_locks import BUILD_LOCK, LASTING_SECONDS, is_lasting_transaction

STEPS_SHOWN = 3
_REPACK_QUERY = "SELECT installed_version IS NOT NULL FROM pg_available_extensions WHERE name = 'pg_repack'"


@dataclass(frozen=True)
class Hindrance:
    first: str
    """What to do first, as an order."""
    reason: str
    holder: Artifact | None = None


def feasible_fixes(finding: Finding, observations: Observations) -> tuple[Fix, ...]:
    return tuple(_checked(fix, finding, observations) for fix in finding.fixes)


def _checked(fix: Fix, finding: Finding, observations: Observations) -> Fix:
    if observations.inputs.outage or (facts := observations.target.facts) is None:
        return fix
    if facts.is_standby:
        return for_standby(fix, finding.culprit)

    needs = needs_of(fix, finding.culprit)
    database = fix.action.in_database or finding.database or finding.via.database
    found = list(_snapshots(fix, needs, database, observations))
    if needs and database:
        # The fix's own recheck and timeouts still guard it, so a look that fails holds nothing back.
        with suppress(CannotSee), observations.target.server.read(database) as reader:
            found = [*_on_the_server(reader, fix, needs, database, observations), *found]
    # What comes after the main fix need not wait for the one that the main fix removes.
    left: dict[object, Hindrance] = {}
    for one in found:
        if not (fix.is_follow_up and one.holder == finding.culprit):
            left.setdefault(one.holder or one.first, one)
    if not (shown := list(left.values())[:STEPS_SHOWN]):
        return fix
    title = f"first {'; '.join(one.first for one in shown)}, and then {fix.title}"
    return _held(fix, title, f"It cannot work yet, since {', and '.join(dict.fromkeys(one.reason for one in shown))}.")


def for_standby(fix: Fix, culprit: Artifact) -> Fix:
    if needs_of(fix, culprit) or any(map(writes, fix.action.statements())):
        return _held(fix, f"on the primary, {fix.title}", "This server is a standby, and takes no writes.")
    return fix


def _held(fix: Fix, title: str, reason: str) -> Fix:
    """It gets another id, so that a later diagnosis which finds the way clear has a new offer to make."""
    cost = f"{fix.cost} {reason}" + ("" if fix.risk == "manual" else " So pgmedic does not run it.")
    advice = by_hand(title, cost, fix.expect, *fix.action.statements(), undo=tuple(fix.action.undo()))
    return replace(advice, is_follow_up=fix.is_follow_up, command=fix.command)


def _on_the_server(
    reader: Reader, fix: Fix, needs: Sequence[Need], database: str, observations: Observations
) -> Iterator[Hindrance]:
    states = read_readiness(reader, database, list(dict.fromkeys(need.relation for need in needs)))
    for need in needs:
        if need.uses_repack and (found := reader.run(_REPACK_QUERY)) != [(True,)]:
            install = "" if found else "install pg_repack on the server and "
            reason = "pg_repack is not in this database" if found else "this server does not have pg_repack"
            yield Hindrance(f"{install}run CREATE EXTENSION pg_repack", reason)
        if state := states.get(need.relation):
            yield from _running_work(fix, need, state)
            yield from _locks(need, state)
            yield from _room(reader, need, state, observations)


def _running_work(fix: Fix, need: Need, state: Readiness) -> Iterator[Hindrance]:
    replaces = isinstance(fix.action, Vacuum) and fix.action.replaces_autovacuum
    for work in state.work:
        is_passing = min(work.seconds, work.seconds_left or work.seconds) < LASTING_SECONDS
        is_the_same = need.is_vacuum and work.command == "VACUUM" and not replaces
        if not is_passing and not work.command.startswith("COPY") and (is_the_same or not work.yields):
            first = f"let the {work.title} finish (pid {work.pid}, {work.state})"
            reason = "a vacuum of that table is already running" if is_the_same else "it would wait for that to end"
            yield Hindrance(first, reason, session_artifact(work.pid))


def _locks(need: Need, state: Readiness) -> Iterator[Hindrance]:
    names = {part.oid: part.name for part in state.parts}
    reporting = {work.pid for work in state.work if not work.command.startswith("COPY")}
    for lock in state.locks:
        # A concurrent build takes a weak lock, but then waits for everybody who is writing to the table.
        is_in_the_way = lock.blocks(need.lock) or (need.outwaits and lock.blocks(BUILD_LOCK))
        if is_in_the_way and lock.is_lasting and not lock.is_autovacuum and lock.pid not in reporting:
            reason = f"it would wait behind a lock on {names[lock.oid]} ({lock.mode})"
            yield Hindrance(f"have {lock.who} commit or roll back ({lock.state})", reason, lock.holder)


def _room(reader: Reader, need: Need, state: Readiness, observations: Observations) -> Iterator[Hindrance]:
    """By the least that it can take, so that nothing is held back which might fit."""
    _, mounts = observations.window.history.latest(MOUNTS, observations.inputs.later_changes.now) or (0, [])
    if not (need.copies and mounts):
        return
    size, part = least_copy_bytes(reader, state.parts)
    size = size if need.copies == "table" else INDEX_ENTRY_BYTES * part.rows * (not need.is_partial)
    mount = mount_holding(mounts, "data" if part.tablespace == "pg_default" else f"tablespace {part.tablespace}")
    if mount and size > mount.free_bytes:
        reason = f"it needs at least {units.size(size)}, and only {units.size(mount.free_bytes)} is free"
        yield Hindrance(f"make room on {mount.path}", reason)


def _snapshots(
    fix: Fix, needs: Sequence[Need], database: str | None, observations: Observations
) -> Iterator[Hindrance]:
    window = observations.window
    _, holders = window.history.latest(HORIZON, window.until) or (0, [])
    if isinstance(fix.action, Vacuum) and (holder := _keeper(fix, fix.action, holders, observations)):
        reason = "no vacuum can remove or freeze the rows that its snapshot can see"
        yield Hindrance(f"have {holder.artifact.id} release its snapshot", reason, holder.artifact)
    if not any(need.outwaits for need in needs):
        return
    sessions = {session_artifact(one.pid): one for _, sample in window.samples[-1:] for one in sample.sessions}
    for holder in holders:
        session = sessions.get(holder.artifact)
        if not (session and session.is_client and holder.xmin and holder.database == database):
            continue
        if is_lasting_transaction(session.transaction_seconds, 0 if session.is_active else session.state_seconds):
            who, age = f"{session.client} (pid {session.pid})", units.duration(session.transaction_seconds)
            reason = "a concurrent build waits for every older snapshot in its database"
            yield Hindrance(f"have {who} commit or roll back (open for {age})", reason, holder.artifact)


def _keeper(fix: Fix, vacuum: Vacuum, holders: list[Holder], observations: Observations) -> Holder | None:
    """The snapshot that makes this vacuum useless."""
    backlog = fix.measure.backlog if isinstance(fix.measure, VacuumCatchesUp) else "dead rows"
    oids, window = set(vacuum.table_oids.values()), observations.window
    if backlog.endswith("ids"):
        states = (one for one in observations.all(FreezeState) if one.age.oid in oids or not oids)
        return next((one.holder for one in states if vacuum.database in (one.subject.database, one.subject.name)), None)
    if backlog != "dead rows":
        return None
    for space in observations.all(DeadSpace):
        if space.subject.database == vacuum.database and space.part.oid in oids and space.has_dead_rows:
            return space.holder
    # With no look at the table, its rows are taken to have died in the window.
    older = (one for one in holders_of(holders, vacuum.database) if one.since < window.since)
    return next((one for one in older if not one.is_routine_feedback(window.until)), None)
