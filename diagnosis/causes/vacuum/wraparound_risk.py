"""Freezing is overdue, and the server will stop taking writes if it goes on."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, cause
from diagnosis.fixes.actions.maintenance import Vacuum
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.fixes.measures import VacuumCatchesUp
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.vacuum.dead_rows import FreezeState
from monitor.artifacts import ArtifactType
from monitor.collectors.limits import WRAPAROUND_AGE
from monitor.signals import Metric


@cause(
    knowledge=(
        "An id older than the server's freeze limit means that the anti-wraparound vacuum is held back, too slow, or "
        "failing."
    ),
    steps=tuple(
        Step("inspect_freeze_age", type, "See how old it is, and what holds it back.", Metric.FREEZE_OVERDUE)
        for type in (ArtifactType.TABLE, ArtifactType.DATABASE)
    ),
)
def find_old_ids(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(FreezeState, Metric.FREEZE_OVERDUE):
        subject = found.subject
        yield Finding(
            culprit=subject,
            database=subject.database or subject.name,
            via=subject,
            headline=f"{subject.name} is approaching ID wraparound",
            summary=found.summary,
            is_confirmed=True,
            impact=1 + 50 * found.age.age / WRAPAROUND_AGE,
            fixes=(_freeze(found),),
            avoid="end an anti-wraparound vacuum; it starts again from the beginning.",
        )


def _freeze(found: FreezeState) -> Fix:
    age, database = found.age, found.subject.database or found.subject.name
    cost, expect = "it reads every unfrozen page, blocking neither reads nor writes.", "the age falls to near zero."
    if age.is_being_vacuumed:
        return by_hand("let the running vacuum finish, and lower its cost delay to speed it up", cost, expect)
    is_table = found.subject.type is ArtifactType.TABLE
    return Fix(
        Vacuum(database=database, table_oids={age.table: age.oid} if is_table else {}, option="FREEZE"),
        "safe",
        f"freeze {age.table if is_table else f'database {database}, as a superuser'}",
        cost,
        expect,
        VacuumCatchesUp(
            database=database,
            table_oid=age.oid if is_table else None,
            backlog="transaction ids" if age.counter == "transaction" else "multixact ids",
            diagnosed=age.age,
        ),
    )
