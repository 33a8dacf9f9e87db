"""An old snapshot keeps vacuum from removing or freezing rows."""

from collections.abc import Iterator
from dataclasses import replace

from psycopg import sql

from diagnosis.causes.findings import Finding, cause
from diagnosis.causes.findings.vacuum_fixes import vacuum_fix
from diagnosis.fixes.actions.sessions import SignalBackend
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.fixes.measures import HorizonMoves
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.context import table_artifact
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.plans import PlanShape
from diagnosis.tools.vacuum.dead_rows import DeadSpace, FreezeState, HorizonHolder
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign
from monitor.workload.protection import spared_as


@cause(
    knowledge=(
        "An old snapshot's harm is the dead rows that it keeps, and not its age. An idle READ COMMITTED "
        "transaction holds none, and a logical slot holds only catalog rows. A transaction that has written holds "
        "back vacuum in every database."
    ),
    signals=(Metric.DEAD_ROWS, Metric.OLDEST_TRANSACTION, Metric.IDLE_TRANSACTIONS),
    steps=tuple(
        Step("inspect_horizon_holder", type, "See what it is, and how long it has held.", Sign.HOLDS_BACK_VACUUM)
        for type in (ArtifactType.SESSION, ArtifactType.PREPARED, ArtifactType.SLOT, ArtifactType.STANDBY)
    ),
)
def find_holders(observations: Observations) -> Iterator[Finding]:
    held: list[DeadSpace | FreezeState] = [
        *(space for space in observations.all(DeadSpace) if space.has_dead_rows),
        *observations.all(FreezeState),
    ]
    for found in observations.all(HorizonHolder):
        for effect in (effect for effect in held if effect.holder and effect.holder.artifact == found.subject):
            readers = [
                shape.subject.sibling(ArtifactType.QUERY)
                for shape in observations.all(PlanShape)
                if any(
                    table_artifact(a.table.relation, shape.subject.database) == effect.subject for a in shape.accesses
                )
            ]
            database = effect.subject.database or effect.subject.name
            is_proved = isinstance(effect, FreezeState) or effect.is_holder_proved
            doubt = "" if is_proved else " It is not recorded whether those rows were already dead when it began."
            yield Finding(
                culprit=found.subject,
                database=database if found.holder.database else None,
                via=effect.subject,
                headline=f"Vacuum {'cannot' if is_proved else 'may be unable to'} clean {effect.subject.name}",
                summary=f"{found.summary} {effect.summary}{doubt}",
                is_confirmed=is_proved,
                impact=0.5,
                fixes=(_release(found, database), *_tidy_up(effect)),
                avoid=(
                    "vacuum more often, or run VACUUM FULL; nothing can remove these rows while the snapshot is open."
                ),
                victims=frozenset(readers),
            )


def _tidy_up(effect: DeadSpace | FreezeState) -> tuple[Fix, ...]:
    if not isinstance(effect, DeadSpace) or effect.subject.database is None:
        return ()
    fix = vacuum_fix(effect.subject.database, effect.part.name, effect.part.oid, effect.part.dead_rows)
    return (replace(fix, is_follow_up=True),)


def _release(found: HorizonHolder, database: str) -> Fix:
    name, expect = found.subject.name, "the next vacuum removes the dead rows."
    quoted = sql.Literal(name).as_string()
    if found.session and (protection := spared_as(found.session)):
        return by_hand(f"let pid {name} finish, and vacuum afterwards", f"none; it is {protection}.", expect)
    if found.subject.type is ArtifactType.SESSION:
        title, cost = f"end pid {name}", "its client is disconnected, and whatever it has not committed is lost."
        if (session := found.session) is None:
            return by_hand(title, cost, expect)
        action = SignalBackend(
            signal="terminate",
            pid=session.pid,
            started_at=session.started_at or 0,
            transaction_started_at=found.holder.began_at,
            role=session.role,
            application=session.application,
            holder=None,
        )
        measure = HorizonMoves(database=database, diagnosed_age=found.holder.seen_from(database).age)
        return Fix(action, "approval", f"end {session.client} (pid {name})", cost, expect, measure)
    if found.subject.type is ArtifactType.PREPARED:
        title = "check with its transaction manager, and roll it back only if it is not meant to commit"
        title += "" if found.holder.database == database else f", in database {found.holder.database}"
        return by_hand(title, "its changes are lost.", expect, f"ROLLBACK PREPARED {quoted}")
    if found.holder.is_active:
        title = f"end the long transaction on the standby behind {name}, or turn off hot_standby_feedback there"
        return by_hand(title, "long queries on that standby are cancelled.", expect)
    return by_hand(
        f"bring the consumer of slot {name} back, or confirm that it is retired and drop the slot",
        "the consumer of a dropped slot must be rebuilt.",
        expect,
    )
