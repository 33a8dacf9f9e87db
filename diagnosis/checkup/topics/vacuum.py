"""Tables that vacuum and ANALYZE do not keep up, and the transactions that hold vacuum back."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from diagnosis.causes.findings.vacuum_fixes import analyze_fix, release_fix, reset_options_fix, vacuum_fix
from diagnosis.checkup.findings import DAY_SECONDS, Finding, Harm
from diagnosis.checkup.survey import Survey
from diagnosis.checkup.tables import Part, WholeTable
from diagnosis.fixes.actions.maintenance import Vacuum
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.tools.vacuum.dead_rows import HorizonHolder
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.collectors.horizon import Holder, holders_of
from monitor.collectors.relation_files import NOTABLE_BYTES
from monitor.collectors.relations import (
    NOTABLE_DEAD_ROWS,
    NOTABLE_DEAD_SHARE,
    STUCK_DEAD_SHARE,
    is_autovacuum_off,
    is_left_by_autovacuum,
)
from monitor.db.reader import Query

OLD_SECONDS = {"session": 3600, "prepared": 60}
"""A report or a dump may run for long. A transaction manager finishes a prepared transaction at once."""
OLD_FEEDBACK_AGE = 10_000_000
"""In transactions, for a standby, which gives no time."""
HOLDING_SECONDS = 60
"""A transaction that has outlasted a round of autovacuum may be what keeps a table's dead rows."""
UNANALYZED_BYTES = NOTABLE_BYTES // 2
"""On a smaller table, a bad plan does little harm."""


class _Unanalyzed(NamedTuple):
    name: str
    oid: int


_UNANALYZED_QUERY = Query("tables_without_statistics", _Unanalyzed)


def find_holders(survey: Survey) -> Iterator[Finding]:
    """A slot that nobody reads is reported with the slots."""
    for holder in (one for one in survey.holders if survey.target.config.watches(one.database)):
        seconds = survey.now - (holder.began_at or survey.now)
        is_feedback = holder.began_at is None and holder.is_active and not holder.is_catalog_only
        if holder.age >= OLD_FEEDBACK_AGE if is_feedback else seconds >= OLD_SECONDS.get(holder.type, float("inf")):
            held = "holds a snapshot" if is_feedback else f"has been open for {units.duration(seconds)}"
            # One that is still at work may be a backup.
            is_at_work = holder.type == "session" and holder.is_active and seconds < DAY_SECONDS
            yield Finding(
                "xmin_holder",
                holder.artifact,
                "info" if is_at_work else "warning",
                Harm.OUTAGE,
                f"{_who(holder).replace('the', 'The', 1)} {held}, so vacuum cannot remove or freeze newer rows.",
                (f"It is {units.counted(holder.age, 'transaction')} old.",),
                (_release(holder),),
                extent=seconds / DAY_SECONDS,
                database=holder.database,
            )


def _who(holder: Holder) -> str:
    words = {"session": "the transaction of pid", "prepared": "the prepared transaction"}
    return f"{words.get(holder.type, f'the {holder.type}')} {holder.name}"


def _release(holder: Holder) -> Fix:
    expect = "vacuum can remove the dead rows."
    if holder.artifact.type is not ArtifactType.SESSION:
        return release_fix(HorizonHolder(holder.artifact, holder, None, None), holder.database or "", expect)
    # By the time that somebody runs it, the pid may be in another transaction.
    still = f"pid = {int(holder.name)} AND xact_start < to_timestamp({int(holder.began_at or 0) + 1})"
    return by_hand(
        f"see whose transaction pid {holder.name} has, and end it unless it is a backup or still needed",
        "its client is disconnected, and whatever it has not committed is lost.",
        expect,
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {still}",
    )


def find_neglected_tables(survey: Survey, database: str) -> Iterator[Finding]:
    if survey.values["track_counts"] == "off":
        survey.miss("Dead rows and writes are not counted", "set track_counts to on.")
    wholes = sorted(survey.tables(database).wholes, key=lambda one: -sum(part.dead_rows for part in one.parts))
    exempt = [(whole, parts) for whole in wholes if (parts := [one for one in whole.parts if _is_exempt(one)])]
    for whole, parts in survey.worst("autovacuum_off", exempt):
        yield _exempt(whole, parts)
    bloated = [(whole, parts) for whole in wholes if (parts := [p for p in whole.parts if _is_bloated(survey, p)])]
    for whole, parts in survey.worst("table_bloat", bloated):
        yield _bloated(survey, whole, parts)


def _options(part: Part) -> dict[str, str]:
    return dict(option.split("=", 1) for option in part.options)


def _is_exempt(part: Part) -> bool:
    return is_autovacuum_off(_options(part)) and not part.is_of_extension


def _exempt(whole: WholeTable, parts: list[Part]) -> Finding:
    dead, changed = sum(part.dead_rows for part in parts), sum(part.unanalyzed_rows for part in parts)
    is_behind = max(dead, changed) >= max(NOTABLE_DEAD_ROWS, NOTABLE_DEAD_SHARE * sum(part.rows for part in parts))
    resets = [
        reset_options_fix(
            whole.database, one.name, one.oid, {"autovacuum_enabled": _options(one)["autovacuum_enabled"]}
        )
        for one in parts
    ]
    fix = replace(resets[0], title=f"turn autovacuum on for {whole.naming(parts)}", measure=None, is_follow_up=False)
    if resets[1:]:
        statements = (statement for one in resets for statement in one.action.statements())
        undo = tuple(statement for one in resets for statement in one.action.undo())
        fix = by_hand(fix.title, fix.cost, fix.expect, *statements, undo=undo)
    return Finding(
        "autovacuum_off",
        whole.artifact,
        "warning" if is_behind else "info",
        Harm.SLOWNESS,
        f"Autovacuum is off for {whole.naming(parts)}, so dead rows stay and statistics go stale unless a job of "
        "your own runs VACUUM and ANALYZE.",
        (f"There are {units.counted(dead, 'dead row')}, and {changed:,} changes since the last ANALYZE.",),
        (fix,),
        extent=dead / max(1, dead + whole.rows),
        table=whole.name,
    )


def _holder_in(survey: Survey, database: str) -> Holder | None:
    for holder in holders_of(survey.holders, database):
        if survey.now - holder.began_at >= HOLDING_SECONDS if holder.began_at else holder.age >= NOTABLE_DEAD_ROWS:
            return holder
    return None


def _is_bloated(survey: Survey, part: Part) -> bool:
    has_dead_rows = part.dead_rows >= max(NOTABLE_DEAD_ROWS, STUCK_DEAD_SHARE * (part.dead_rows + part.rows))
    if not has_dead_rows or part.is_being_vacuumed:
        return False
    # A small queue is mostly dead rows between any two rounds of autovacuum.
    is_held = _holder_in(survey, survey.database or "") is not None
    return is_held or _is_left(survey, part) or part.least_bytes >= NOTABLE_BYTES


def _is_left(survey: Survey, part: Part) -> bool:
    return is_left_by_autovacuum(part.options, max(0, part.planner_rows), part.dead_rows, survey.values)


def _bloated(survey: Survey, whole: WholeTable, parts: list[Part]) -> Finding:
    name, dead = whole.naming(parts), sum(part.dead_rows for part in parts)
    share = dead / (dead + sum(part.rows for part in parts))
    oids = {part.name: part.oid for part in parts}
    fix = vacuum_fix(whole.database, name, parts[0].oid if len(parts) == 1 else whole.root.oid, dead)
    fix = replace(fix, action=Vacuum(database=whole.database, table_oids=oids))
    vacuumed_at = max(part.vacuumed_at or 0 for part in parts)
    ago = f"The last vacuum was {units.duration(max(0, survey.now - vacuumed_at))} ago."
    is_left, holder = any(_is_left(survey, part) for part in parts), _holder_in(survey, whole.database)
    why = "Autovacuum is due on it, and has not got there yet."
    if is_left:
        is_off = any(is_autovacuum_off(survey.values | _options(part)) for part in parts)
        why = "Autovacuum is off." if is_off else "Autovacuum's threshold for it is set higher than that."
    if holder:
        why = f"No vacuum can remove those that {_who(holder)} may still need."
        title = f"first have {_who(holder)} release its snapshot, and then {fix.title}"
        fix = by_hand(title, fix.cost, fix.expect, *fix.action.statements())
    # By now autovacuum has had hundreds of rounds.
    is_starved = 0 < vacuumed_at < survey.now - DAY_SECONDS and share >= 2 * STUCK_DEAD_SHARE
    return Finding(
        "table_bloat",
        whole.artifact,
        "warning" if is_left or holder or is_starved else "info",
        Harm.SLOWNESS,
        f"{units.percent(share)} of the rows in {name} are dead, and scans read them all. {why}",
        (f"There are {units.counted(dead, 'dead row')}.", ago if vacuumed_at else "No vacuum is on record."),
        (fix,),
        extent=share,
        avoid="run VACUUM FULL for this; it blocks every read and write.",
        table=whole.name,
    )


def find_missing_statistics(survey: Survey, database: str) -> Iterator[Finding]:
    """Only where autovacuum will not see to it: it is off, or the counters were lost, as in an upgrade."""
    tables, lacking = survey.tables(database), dict[str, list[Part]]()
    with survey.read(database) as reader:
        unanalyzed = reader.rows(_UNANALYZED_QUERY, min_bytes=UNANALYZED_BYTES)
    for one in unanalyzed:
        if (part := tables.parts.get(one.oid)) and (whole := tables.whole_of(one.oid)) and not part.was_analyzed:
            rows = max(0, part.planner_rows)
            if is_left_by_autovacuum(part.options, rows, part.unanalyzed_rows, survey.values, "analyze"):
                lacking.setdefault(whole.name, []).append(part)
    found = [(whole, parts) for name, parts in lacking.items() if (whole := tables.whole_of(name))]
    for whole, parts in survey.worst("missing_statistics", found):
        yield Finding(
            "missing_statistics",
            whole.artifact,
            "warning",
            Harm.SLOWNESS,
            f"The planner has no statistics for {whole.naming(parts)}, so it guesses how many rows a query finds.",
            ("No ANALYZE is on record, and autovacuum is not due to run one.",),
            (analyze_fix(database, {part.name: part.oid for part in parts}),),
            table=whole.name,
        )
