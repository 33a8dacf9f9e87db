"""What was different while a statement was still fast."""

from dataclasses import dataclass
from datetime import UTC, datetime

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.collectors.definitions import DefinitionChange
from monitor.history.store import Change
from monitor.signals import Sign
from monitor.sql.names import names_in
from monitor.sql.tokens import tokens_of
from profiler.baselines.usual_plans import RecordedPlan, usual_plan
from profiler.graph.artifact_graph import Edge


@dataclass(frozen=True)
class StatementChanges(Observation):
    definitions: tuple[DefinitionChange, ...]
    """Of what the statement names or reads, the newest last."""
    settings: tuple[Change, ...]
    plan_before: RecordedPlan | None
    shape_now: tuple[str, ...] | None
    lost_indexes: tuple[str, ...]
    """Those of the earlier plan that are gone or invalid."""

    @property
    def has_new_plan(self) -> bool:
        return bool(self.plan_before and self.shape_now and self.plan_before.shape != self.shape_now)

    @property
    def newest(self) -> Artifact | None:
        """A definition comes before a setting: it concerns this statement for certain."""
        settings = [setting_artifact(change.name.split()[0]) for change in self.settings]
        return next(reversed([*settings, *(change.artifact for change in self.definitions)]), None)

    @property
    def listing(self) -> str:
        found = [f"{one.artifact.type} {one.artifact.name} was {one.verb} {_seen(one.at)}" for one in self.definitions]
        found += [f"{one.name} became {one.new or 'its default'} {_seen(one.at)}" for one in self.settings]
        return f"What changed: {'; '.join(found[-3:])}." if found else "No schema or setting change was recorded."

    @property
    def summary(self) -> str:
        return ("Its plan has changed. " if self.has_new_plan else "") + self.listing

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.CHANGED: self.definitions or self.settings or self.has_new_plan})


def _seen(at: float) -> str:
    return f"(first seen at {datetime.fromtimestamp(at, UTC):%H:%M:%S} UTC)"


@tool(ArtifactType.QUERY)
def compare_with_past(context: ToolContext, query: Artifact) -> StatementChanges:
    """Compares a statement's plan with the one recorded earlier, and lists what changed in the objects that it uses."""
    statement, before = context.statement(query), usual_plan(context.window, query)
    planned = context.planned_if_possible(query) if statement.command != "INSERT" else None
    accesses = planned.accesses if planned else []
    tables = {relation.name for access in accesses for relation in (access.table.relation, *access.table.parts)}

    def concerns_it(change: DefinitionChange) -> bool:
        bare_name = tokens_of(change.relation or change.artifact.name)[-1].name
        is_named = change.relation in tables or bare_name in names_in(statement.text)
        return change.artifact.database == query.database and is_named

    usable = {index.bare_name for access in accesses for index in access.table.indexes if index.is_valid}
    changes = StatementChanges(
        query,
        tuple(filter(concerns_it, context.description.changed_definitions)),
        context.description.changed_settings,
        before,
        planned.plan.root.shape() if planned else None,
        tuple(name for name in before.indexes if name not in usable) if before and planned else (),
    )
    context.saw(query, changes.summary if changes.signs else "")
    if changed := changes.newest:
        context.link(query, Edge.GOVERNS if changed.type is ArtifactType.SETTING else Edge.READS, changed, Sign.CHANGED)
        context.saw(changed, changes.listing)
    return changes
