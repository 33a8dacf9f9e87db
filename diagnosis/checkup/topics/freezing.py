"""Transaction and multixact ids that are overdue for freezing."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings.forecast_advice import AVOID_IN_FREEZING
from diagnosis.causes.findings.vacuum_fixes import freeze_fix
from diagnosis.checkup.findings import Finding, Harm
from diagnosis.checkup.survey import Survey
from diagnosis.fixes.fix import by_hand
from diagnosis.tools.vacuum.dead_rows import FreezeState
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.limits import DANGEROUS_AGE, WRAPAROUND_AGE, FreezeAge, Limits
from monitor.db.reader import Query

HOLDING_SHARE = 0.5
"""Of the age. With a snapshot that old, a vacuum would freeze too little."""

_AGES_QUERY = Query("freeze_ages", FreezeAge)


def find_old_tables(survey: Survey, database: str) -> Iterator[Finding]:
    with survey.read(database) as reader:
        ages = reader.rows(_AGES_QUERY)
    for subject, age in Limits(database, (), tuple(ages), ()).oldest.items():
        if age.overdue_ratio > 1:
            yield _finding(survey, subject, age, database)


def find_old_databases(survey: Survey) -> Iterator[Finding]:
    """Those whose tables are not checked. The oldest of all databases is what stops the server's writes."""
    for database in (one for one in survey.databases.values() if one.name not in survey.target.databases()):
        counters = (("transaction", database.transaction_age, ""), ("multixact", database.multixact_age, "multixact_"))
        ages = [
            FreezeAge(database.name, True, 0, name, age, int(survey.values[f"autovacuum_{of}freeze_max_age"]), False)
            for name, age, of in counters
        ]
        if (age := max(ages, key=lambda one: one.overdue_ratio)).overdue_ratio <= 1:
            continue
        finding = _finding(survey, Artifact(ArtifactType.DATABASE, database.name), age, database.name)
        fix = finding.fixes[0].as_advice("it does not watch that database")
        if not database.allows_connections:
            title = f"find out from the server's log why autovacuum does not freeze {database.name}"
            fix = by_hand(title, "none. Nobody else can connect to it.", fix.expect)
        yield replace(finding, fixes=(fix,))


def _finding(survey: Survey, subject: Artifact, age: FreezeAge, database: str) -> Finding:
    fix, evidence = freeze_fix(subject, age), [FreezeState(subject, age, None).summary]
    holders = (one.seen_from(database) for one in survey.holders if age.counter == "transaction")
    if holder := next((one for one in holders if one.age >= HOLDING_SHARE * age.age), None):
        evidence.append(f"{holder.artifact.id} is {holder.age:,} transactions old, and nothing newer can be frozen.")
        title = f"first have {holder.artifact.id} release its snapshot, and then {fix.title}"
        fix = by_hand(title, fix.cost, fix.expect, *fix.action.statements())
    name = f"database {subject.name}" if subject.type is ArtifactType.DATABASE else subject.name
    return Finding(
        "wraparound_risk",
        subject,
        "critical" if age.age >= DANGEROUS_AGE else "warning",
        Harm.OUTAGE,
        f"Freezing is overdue in {name}, which is {units.percent(age.age / WRAPAROUND_AGE)} of the way to "
        f"{age.counter} ID wraparound. There the server stops taking writes.",
        tuple(evidence),
        (fix,),
        extent=age.age / WRAPAROUND_AGE,
        avoid=AVOID_IN_FREEZING,
        also_about=(Artifact(ArtifactType.DATABASE, database),),
        database=database,
    )
