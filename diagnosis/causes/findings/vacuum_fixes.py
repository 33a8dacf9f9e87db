"""Fixes that run VACUUM or ANALYZE."""

from dataclasses import replace

from diagnosis.fixes.actions.maintenance import Analyze, Vacuum
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.fixes.measures import VacuumCatchesUp
from diagnosis.tools.indexes.write_cost import WriteTarget
from diagnosis.tools.observations import Observations
from monitor.artifacts import Artifact
from monitor.collectors.horizon import HORIZON, holders_of


def analyze_fix(database: str, table_oids: dict[str, int]) -> Fix:
    return Fix(
        Analyze(database=database, table_oids=dict(sorted(table_oids.items()))),
        "safe",
        title=f"run ANALYZE on {' and '.join(sorted(table_oids))}",
        cost="it reads a sample of the rows, blocking neither reads nor writes.",
        expect="calls that start afterwards get a better plan. Those running now keep the old one.",
    )


def vacuum_fix(database: str, table: str, oid: int, dead_rows: float) -> Fix:
    return Fix(
        Vacuum(database=database, table_oids={table: oid}),
        "safe",
        title=f"vacuum {table}",
        cost="it reads the table, blocking neither reads nor writes.",
        expect="the dead rows are removed, and their space is reused. The file seldom shrinks.",
        measure=VacuumCatchesUp(database=database, table_oid=oid, backlog="dead rows", diagnosed=dead_rows),
    )


def unless_held(vacuum: Fix, observations: Observations, database: str) -> Fix:
    """For rows that became dead in the window. VACUUM cannot remove them while an older snapshot is open."""
    window = observations.window
    _, recorded = window.history.latest(HORIZON, window.until) or (0, [])
    for holder in holders_of(recorded, database):
        if holder.since < window.since and not holder.is_routine_feedback(window.until):
            title = f"wait until {holder.artifact.id} no longer holds back vacuum, and then {vacuum.title}"
            return replace(by_hand(title, vacuum.cost, vacuum.expect), is_follow_up=vacuum.is_follow_up)
    return vacuum


def vacuum_afterwards(observations: Observations, query: Artifact) -> tuple[Fix, ...]:
    """A VACUUM of the table that the statement writes to, if that was looked up."""
    written, statement = observations.about(WriteTarget, query), observations.window.statement(query)
    if not (written and written.table and written.oid and query.database and statement):
        return ()
    fix = vacuum_fix(query.database, written.table.name, written.oid, statement.rows)
    fix = replace(fix, title=f"{fix.title}, once the writes have ended", is_follow_up=True)
    if statement.command == "DELETE":
        return (unless_held(fix, observations, query.database),)
    measure = VacuumCatchesUp(
        database=query.database, table_oid=written.oid, backlog="new rows", diagnosed=statement.rows
    )
    return (
        replace(fix, measure=measure, expect="the statistics cover the new rows, and index-only scans can use them."),
    )
