"""The two findings that many kinds make about a statement."""

from diagnosis.causes.findings import Finding
from diagnosis.causes.findings.vacuum_fixes import vacuum_afterwards
from diagnosis.fixes.fix import Fix
from diagnosis.fixes.measures import StatementSpeedsUp
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import StatementCost
from diagnosis.tools.statements.load_patterns import WriteLoad
from monitor import units
from monitor.artifacts import Artifact


def slow_statement(
    cost: StatementCost, headline: str, reason: str, *fixes: Fix, via: Artifact | None = None
) -> Finding:
    """A confirmed finding that blames the statement itself, to be adjusted with `replace`."""
    return Finding(
        culprit=cost.subject,
        database=cost.subject.database,
        via=via or cost.subject,
        headline=headline,
        summary=f"{reason} {cost.toll}",
        is_confirmed=True,
        impact=cost.statement.working_load,
        measure=StatementSpeedsUp.of(cost.statement),
        fixes=fixes,
    )


def flood_finding(observations: Observations, flood: WriteLoad, headline: str, what: str, fix: Fix) -> Finding:
    query, sessions = flood.subject, flood.stall.sessions if flood.stall else 0
    summary = f"{what} keep {units.number(sessions)} sessions busy, and leave too little of the server for other work."
    avoid = "switch off fsync or synchronous_commit; a crash would then lose data."
    fixes = (fix, *vacuum_afterwards(observations, query))
    return Finding(query, query.database, query, headline, summary, True, sessions, fixes=fixes, avoid=avoid)
