"""Examines one column or one definition, and lists the suspicions to test."""

from dataclasses import dataclass, replace

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, tool
from monitor.artifacts import Artifact, ArtifactType, relation_of
from monitor.signals import Flaw, Sign, Signal
from profiler.data.case import Pipeline
from profiler.data.changes.definition_history import changes_in, passed_checks_unchanged
from profiler.data.changes.renames import find_missing_column
from profiler.data.corrections.suspicions import Evidence, Suspicion
from profiler.data.edits import contradictions
from profiler.data.lineage.columns import Lineage
from profiler.data.lineage.failed_statements import MISSING_COLUMN


@dataclass(frozen=True)
class Examination(Observation):
    suspicions: tuple[Suspicion, ...]

    @property
    def summary(self) -> str:
        return (
            " ".join(one.summary for one in self.suspicions if one.grade > Evidence.GUESS)
            or "No anomaly was found in it."
        )

    @property
    def signs(self) -> frozenset[Signal]:
        return frozenset([Sign.SUSPECTED, *(one.flaw for one in self.suspicions)] if self.suspicions else [])


def saw_relation(context: ToolContext, lineage: Lineage, relation: str) -> None:
    """Records the relation as inspected, with its inputs."""
    own, step = lineage.artifact(relation), lineage.step(relation)
    context.saw(own)
    for one in lineage.steps(relation):
        context.saw(one.artifact)
    if step and step.inputs:
        more = ", and more" if len(step.inputs) > 4 else ""
        context.saw(step.artifact, f"It reads {', '.join(step.inputs[:4])}{more}.")


def _raised(pipeline: Pipeline, artifact: Artifact, suspicions: list[Suspicion]) -> Examination:
    pipeline.suspicions[artifact] = ranked = sorted(suspicions, key=lambda one: (-one.grade, -one.prior))
    return Examination(artifact, tuple(ranked))


@tool(ArtifactType.COLUMN, needs=Sign.IN_PIPELINE)
def profile(context: ToolContext, column: Artifact) -> Examination:
    """Samples a stored column: its NULLs, duplicates, orphans, scale, times and labels, batch by batch, and against
    its last healthy profile."""
    with context.pipeline(column) as pipeline:
        table = pipeline.lineage.dataset(relation_of(column.name))
        found = [
            one
            for one in pipeline.anomalies(table.name)
            if one.column and table.column_artifact(one.column, pipeline.lineage.database) == column
        ]
        context.saw(pipeline.lineage.artifact(table.name))
        context.saw(column)
        stands_out = any(one.grade >= Evidence.STRONG and one.flaw is not Flaw.EDITED for one in found)
        return _raised(pipeline, column, [one for one in found if one.grade > Evidence.GUESS or not stands_out])


@tool(ArtifactType.VIEW, ArtifactType.TABLE, needs=Sign.IN_PIPELINE)
def inspect(context: ToolContext, relation: Artifact) -> Examination:
    """Reads a view's definition, or a table's model or load: what has changed in it, and where it contradicts its
    column names or keys."""
    with context.pipeline(relation) as pipeline:
        lineage, name = pipeline.lineage, relation.name
        dataset, found = lineage.dataset(name), changes_in(pipeline, name)
        if editable := pipeline.editable(name):
            at_most = Evidence.WEAK if passed_checks_unchanged(pipeline, name) else Evidence.NEW
            found += [replace(one, grade=min(one.grade, at_most)) for one in contradictions(editable)]
        earlier = [definition for _, definition in pipeline.snapshots.definitions(name)]
        for symptom in pipeline.symptoms_of(name):
            if symptom.result.sqlstate == "42703" and (missing := MISSING_COLUMN.search(symptom.result.problem)):
                found += find_missing_column(lineage, dataset, missing[1], earlier)
        newest = pipeline.snapshots.get("newest", name)
        if newest and newest.profile and any(anomaly.column is None for anomaly in newest.profile.oddities):
            found += [one for one in pipeline.anomalies(name) if one.column is None]
        saw_relation(context, lineage, name)
        return _raised(pipeline, relation, found)
