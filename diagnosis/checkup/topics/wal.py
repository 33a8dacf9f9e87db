"""Replication slots and the WAL archive."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from psycopg import sql

from diagnosis.checkup.findings import Finding, Harm
from diagnosis.checkup.survey import Survey
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.tools.replication.standbys import OVER_BUDGET
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.collectors.archive import MIN_BACKLOG_FILES, Archiver
from monitor.config import Severity
from monitor.db.reader import Query

MB = 2**20
ARCHIVE_DELAY_SECONDS = 900
"""A bulk load leaves a queue for some minutes."""
_DOES_NOTHING = re.compile(r"\s*(?:(?:/usr)?/bin/)?(?:true|:|exit(?: 0)?|cd \.|cd /)\s*;?\s*(?:#.*)?")
_NO_GAP = "delete WAL files, or archive with a command that does nothing; the archive would have a gap."


class _Slot(NamedTuple):
    name: str
    type: str
    database: str | None
    is_active: bool
    wal_status: str | None
    """None for one that has never reserved WAL."""
    kept_bytes: float
    age: int
    inactive_seconds: float | None


class _Presence(NamedTuple):
    are_there: bool


_SLOTS_QUERY = Query("checkup_slots", _Slot, is_shared=True)
_COPIES_QUERY = Query("checkup_copies", _Presence)
_ARCHIVER_QUERY = Query("archiver", Archiver)


def find_slots(survey: Survey) -> Iterator[Finding]:
    with survey.read() as reader:
        slots = reader.rows(_SLOTS_QUERY)
    budget, cap = (int(survey.values[name]) * MB for name in ("max_wal_size", "max_slot_wal_keep_size"))
    for slot in slots:
        subject, is_over = Artifact(ArtifactType.SLOT, slot.name), slot.kept_bytes > OVER_BUDGET * budget
        if slot.wal_status == "lost":
            summary = f"The slot {slot.name} has been invalidated, so its consumer gets no more changes through it."
            fix = _dropping(slot, f"drop the slot {slot.name}, and rebuild its consumer if that is still needed")
            yield Finding(
                "lost_slot", subject, "warning", Harm.DATA_LOSS, summary, ("Its wal_status is lost.",), (fix,)
            )
        # On a standby, the copies of the primary's slots wait for a failover.
        elif is_over or not (slot.is_active or survey.facts.is_standby):
            yield _retaining(slot, subject, budget, cap)


def _retaining(slot: _Slot, subject: Artifact, budget: int, cap: int) -> Finding:
    kept, is_over = units.size(slot.kept_bytes), slot.kept_bytes > OVER_BUDGET * budget
    until = "the disk is full" if cap < 0 else f"it is invalidated at {units.size(cap)}"
    severity: Severity = "critical" if is_over and (cap < 0 or slot.wal_status == "unreserved") else "warning"
    summary = f"Nothing reads the slot {slot.name}. It keeps {kept} of WAL, and will keep more until {until}."
    fix = _dropping(slot, f"start the consumer of {slot.name}, or drop the slot once its owner says that it is retired")
    if slot.is_active:
        severity, summary = "warning", f"The consumer of the slot {slot.name} is {kept} of WAL behind."
        fix = by_hand(f"find out why the consumer of {slot.name} does not keep up", "none.", "the WAL is removed.")
    elif slot.wal_status is None and not slot.age:
        severity, summary = "info", f"The slot {slot.name} has never been used. It keeps no WAL so far."
    evidence = [
        f"It is a {slot.type} slot{f' of database {slot.database}' if slot.database else ''}.",
        f"max_wal_size is {units.size(budget)}, and max_slot_wal_keep_size {units.size(cap) if cap >= 0 else 'unset'}.",
    ]
    if slot.inactive_seconds is not None:
        evidence.append(f"It has been inactive for {units.duration(max(0, slot.inactive_seconds))}.")
    if slot.age:
        evidence.append(f"It holds vacuum back by {units.counted(slot.age, 'transaction')}.")
    return Finding(
        "wal_retention",
        subject,
        severity,
        Harm.OUTAGE,
        summary,
        tuple(evidence),
        (fix,),
        extent=slot.kept_bytes / (slot.kept_bytes + budget),
        avoid="drop the slot without asking its owner, or delete WAL files.",
    )


def _dropping(slot: _Slot, title: str) -> Fix:
    return by_hand(
        title,
        "the consumer of a dropped slot must be rebuilt.",
        "its WAL is removed at the next checkpoint.",
        f"SELECT pg_drop_replication_slot({sql.quote(slot.name)})",
    )


def find_archive_problems(survey: Survey) -> Iterator[Finding]:
    values, is_standby = survey.values, survey.facts.is_standby
    if values["archive_mode"] not in (("always",) if is_standby else ("on", "always")):
        yield from () if is_standby or survey.target.managed_by not in ("none", "patroni") else _unarchived(survey)
        return
    name = "archive_library" if values.get("archive_library") else "archive_command"
    with survey.read() as reader:
        (archiver,) = reader.rows(_ARCHIVER_QUERY)
    waiting = units.counted(archiver.waiting_files, "WAL file")
    severity: Severity = "critical"
    piles_up = "so WAL piles up on the disk, and no backup can be restored past this point"
    # The command itself is never shown: it often holds credentials.
    if not values[name].strip():
        summary, title = f"archive_mode is on and {name} is empty, {piles_up}.", f"set {name}, and reload"
    elif archiver.is_last_try_failed:
        summary = f"{name} is failing, {piles_up}."
        title = f"run {name} by hand as the server's user, and fix the error that it reports"
    elif _DOES_NOTHING.fullmatch(values[name]):
        severity, summary = "warning", f"{name} does nothing, so WAL is thrown away while it counts as archived."
        title = f"set an {name} that stores the WAL, reload, and take a new base backup"
    elif archiver.waiting_files >= MIN_BACKLOG_FILES and archiver.waited_seconds >= ARCHIVE_DELAY_SECONDS:
        severity, summary = "warning", f"The WAL archive is {units.duration(archiver.waited_seconds)} behind."
        title = f"make {name} faster, or write less WAL"
    else:
        return
    evidence = f"Archived: {archiver.archived:,}. Failed attempts: {archiver.failed:,}. Waiting now: {waiting}."
    fix = by_hand(title, "none.", "the archiver catches up by itself.")
    subject = setting_artifact(name)
    yield Finding("archive_failure", subject, severity, Harm.DATA_LOSS, summary, (evidence,), (fix,), avoid=_NO_GAP)


def _unarchived(survey: Survey) -> Iterator[Finding]:
    with survey.read() as reader:
        if reader.rows(_COPIES_QUERY)[0].are_there:
            return
    yield Finding(
        "no_wal_archive",
        setting_artifact("archive_mode"),
        "info",
        Harm.DATA_LOSS,
        "No WAL leaves this server, so if its disk is lost, so is everything since the last dump or snapshot.",
        ("archive_mode is off, and there is no standby and no replication slot.",),
        (
            by_hand(
                "set up WAL archiving with a backup tool, such as pgBackRest or Barman",
                "a restart, and room for the archive.",
                "the data can be restored to any point in time.",
            ),
        ),
    )
