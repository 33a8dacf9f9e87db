"""What a tool is given: access to the incident and the server, and a record of what it read."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from diagnosis.tools.inputs import DiagnosisInputs, PlannedStatement
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import Relation
from monitor.db.reader import Reader
from monitor.errors import BlindSpot, CannotSee, QueryFailed
from monitor.host.server_size import ServerSize
from monitor.signals import Sign, Signal
from monitor.workload.statements import StatementLoad
from profiler.data.case import Pipeline
from profiler.graph.artifact_graph import Edge
from profiler.plans.accesses import read_accesses
from profiler.plans.client_settings import set_by_clients
from profiler.plans.experiment import Experiments, Measurement, calls_for_a_trial
from profiler.plans.explain import plan_statement
from profiler.plans.logged import logged_plan
from profiler.plans.permission import reason_not_to_run

FAINT_SHARE, FAINT_DISTANCE = 0.2, 6


class ToolContext:
    def __init__(self, inputs: DiagnosisInputs, sql: str | None = None) -> None:
        self._inputs, self.sql, self.case = inputs, sql, inputs.case
        self.window, self.description, self.target = inputs.window, inputs.description, inputs.target
        self.outage = inputs.outage
        self.reads: dict[Artifact, str] = {}
        self.revealed: dict[Artifact, None] = {}
        self.asked_server = False

    @property
    def size(self) -> ServerSize:
        return ServerSize.read(self.window.history, self.window.until)

    @contextmanager
    def server(self, database: str | None = None) -> Iterator[Reader]:
        self.asked_server = True
        with self._inputs.target.server.read(database) as reader:
            yield reader

    @contextmanager
    def pipeline(self, artifact: Artifact) -> Iterator[Pipeline]:
        pipeline, self.asked_server = self.case.pipeline(artifact.database), True
        with pipeline.lineage.reader.connected():
            yield pipeline

    def setting(self, name: str) -> str:
        """The server's own value at the window's end, in pg_settings' unit."""
        return self.target.setting(name, self.window.until)

    def databases(self, likely: str | None = None) -> list[str]:
        """Where to look for an object: in its database if that is known, else in the DSN's first."""
        watched = self.target.databases()
        return [likely] if likely in watched else sorted(watched, key=lambda name: name != self.target.home_database)

    def saw(self, artifact: Artifact, note: str = "") -> None:
        known = self.reads.get(artifact, "")
        self.reads[artifact] = known if note in known else f"{known} {note}".strip()

    def link(self, known: Artifact, edge: Edge, found: Artifact, *signs: Signal, share: float = 1.0) -> None:
        self._inputs.graph.link(known, edge, found, share)
        self._inputs.graph.mark(found, signs)
        self.revealed[found] = None

    def start_from(self, artifact: Artifact) -> None:
        """For an artifact that any symptom leads to, however faintly."""
        self._inputs.graph.add(artifact)
        for symptom in self._inputs.graph.symptoms:
            self._inputs.graph.link(symptom, Edge.MENTIONS, artifact, FAINT_SHARE, distance=FAINT_DISTANCE)

    def mark(self, known: Artifact, *signs: Signal) -> None:
        self._inputs.graph.mark(known, signs)
        self.revealed[known] = None

    def statement(self, artifact: Artifact) -> StatementLoad:
        if (statement := self.window.statement(artifact.sibling(ArtifactType.QUERY))) is None:
            raise CannotSee("it did not run in the window")
        return statement

    def planned(self, plan: Artifact) -> PlannedStatement:
        """Planned once for the incident. A failure is remembered too, so that it is not logged again."""
        plans, self.asked_server = self._inputs.plans, True
        if plan not in plans:
            try:
                statement = self.statement(plan)
                with self.server(plan.database) as reader:
                    found = plan_statement(reader, statement)
                    plans[plan] = PlannedStatement(statement, found, read_accesses(reader, found.root))
            except CannotSee as failure:
                plans[plan] = failure
        if isinstance(planned := plans[plan], CannotSee):
            if (query := plan.sibling(ArtifactType.QUERY)) in self._inputs.graph:
                self._inputs.graph.mark(query, [Sign.UNPLANNED])
            raise planned
        self.saw(plan)
        return planned

    def planned_if_possible(self, query: Artifact) -> PlannedStatement | None:
        try:
            return self.planned(query.sibling(ArtifactType.PLAN))
        except CannotSee:
            return None

    def measured(self, plan: Artifact) -> Measurement:
        """Its real plan: from auto_explain, or else from running it. Measured once for the incident."""
        measurements = self._inputs.measurements
        if plan not in measurements:
            try:
                measurements[plan] = self._measure(plan)
            except CannotSee as failure:
                measurements[plan] = failure
        if isinstance(measurement := measurements[plan], CannotSee):
            raise measurement
        return measurement

    def _measure(self, plan: Artifact) -> Measurement:
        statement = self.statement(plan)
        logged = logged_plan(self.window, statement)
        reason = reason_not_to_run(self.target, self.window, self._inputs.later_changes.now, statement)
        if logged and logged.has_counts:
            # The log shows what happens, but only a run can show that another plan would be faster.
            with suppress(CannotSee):
                if not reason and calls_for_a_trial(logged) and (run := self._run(plan, logged.settings)).is_typical:
                    return Measurement(logged, better=run.better, session=run.session)
            return Measurement(logged)
        if reason:
            raise CannotSee(f"auto_explain has logged none, and pgmedic does not run it again because {reason}")
        return self._run(plan, logged.settings if logged else set_by_clients(self.target, statement))

    def _run(self, plan: Artifact, session_settings: dict[str, str]) -> Measurement:
        planned = self.planned(plan)
        with self.experiments(plan) as (experiments, reader):
            return experiments.measure(reader, planned.statement, planned.plan, planned.accesses, session_settings)

    def measured_if_possible(self, query: Artifact) -> Measurement | None:
        """Only a query that has been found slow is ever run."""
        plan = query.sibling(ArtifactType.PLAN)
        try:
            return self.measured(plan) if Sign.SPENDS_TIME in self._inputs.graph.signs(plan) else None
        except CannotSee:
            return None

    @contextmanager
    def experiments(self, plan: Artifact) -> Iterator[tuple[Experiments, Reader]]:
        """For a query that `measured` has run. It has a connection of its own, so that no collector waits."""
        self.asked_server = True
        with self.target.server.read(plan.database, passing=True) as reader:
            yield self._inputs.experiments, reader

    def blind_spot(self, artifact: Artifact, failure: CannotSee) -> str:
        unseen = f"{artifact.id} could not be inspected: {str(failure).rstrip('.')}"
        facts = self._inputs.target.facts
        if not isinstance(failure, QueryFailed) or facts is None:
            return f"{unseen}."
        if failure.is_timeout:
            return str(BlindSpot(unseen, "run the diagnosis again once the lock or the load is gone."))
        if failure.is_denied and "row-level security" in unseen:
            return str(BlindSpot(unseen, f"ALTER ROLE {facts.role} BYPASSRLS;"))
        if failure.is_denied and not facts.can_read_data:
            return str(BlindSpot(unseen, f"GRANT pg_read_all_data TO {facts.role};"))
        return f"{unseen}."


def table_artifact(relation: Relation, database: str | None) -> Artifact:
    return Artifact(ArtifactType.TABLE, relation.name, database)
