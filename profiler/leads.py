"""The first ring of the graph: what the alerts name, and where the window's time went."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from monitor.alerts import Alert
from monitor.artifacts import Artifact, ArtifactType, session_artifact
from monitor.catalog import relations_named
from monitor.collectors.base import Target
from monitor.errors import CannotSee
from monitor.signals import Sign
from profiler.description import Description
from profiler.graph import ArtifactGraph, Edge
from profiler.window import Window

MAX_LEADS = 8
"""Of each sort."""
MIN_STATEMENT_SHARE = 0.03
MIN_QUEUE_SECONDS = 1.0
UNNAMED_DISTANCE = 3.0
"""Evidence starts from the alert that names the lead, where one does."""


@dataclass(frozen=True)
class _Lead:
    artifact: Artifact
    weight: float
    named_as: str
    sign: Sign | None = None


def grow_graph(description: Description, window: Window, alerts: Sequence[Alert], target: Target) -> ArtifactGraph:
    graph = ArtifactGraph()
    leads = [*_queue_leads(window), *_statement_leads(window, description)]
    starts = [(Artifact(ArtifactType.ALERT, alert.name), alert.labels) for alert in alerts]
    if description.user_report:
        starts.append((Artifact(ArtifactType.NOTE, "report"), {}))
    tables = _tables_named(alerts, target)
    for symptom, labels in starts:
        graph.add_symptom(symptom)
        graph.mark(symptom, [Sign.UNSORTED_SYMPTOM])
        named = {labels.get("object"), f"query:{labels.get('queryid')}", f"session:{labels.get('pid')}"}
        for lead in leads:
            if lead.named_as in named:
                graph.link(symptom, Edge.MENTIONS, lead.artifact)
            else:
                graph.link(symptom, Edge.MENTIONS, lead.artifact, lead.weight, distance=UNNAMED_DISTANCE)
            graph.mark(lead.artifact, [lead.sign] if lead.sign else [])
        for table in tables.get(_table_labels(labels), ()):
            graph.link(symptom, Edge.MENTIONS, table, distance=UNNAMED_DISTANCE)
            graph.mark(table, [Sign.NAMED])
    return graph


def _queue_leads(window: Window) -> Iterator[_Lead]:
    """The last in line stands for its queue: the way from it to the holder passes whoever else matters."""
    lasting = [queue for queue in window.queues.values() if queue.last.seconds >= MIN_QUEUE_SECONDS]
    for queue in sorted(lasting, key=lambda queue: -len(queue.worst.waiters) * queue.last.seconds)[:MAX_LEADS]:
        yield _Lead(session_artifact(queue.worst.waiters[-1]), 1.0, queue.worst.holder.id, Sign.WAITS_FOR_LOCK)


def _statement_leads(window: Window, description: Description) -> Iterator[_Lead]:
    accused = {symptom.subject for symptom in description.symptoms}
    for place, statement in enumerate(window.workload):
        if statement.artifact in accused or (place < MAX_LEADS and statement.share >= MIN_STATEMENT_SHARE):
            weight = 1.0 if statement.artifact in accused else statement.share
            yield _Lead(statement.artifact, weight, statement.artifact.id)


def _table_labels(labels: dict[str, str]) -> tuple[str | None, ...]:
    return labels.get("datname"), labels.get("schemaname"), labels.get("relname")


def _tables_named(alerts: Sequence[Alert], target: Target) -> dict[tuple[str | None, ...], list[Artifact]]:
    """A label counts only once the catalog knows the database and the table."""
    named = dict.fromkeys(_table_labels(alert.labels) for alert in alerts if "relname" in alert.labels)
    tables: dict[tuple[str | None, ...], list[Artifact]] = {}
    for labels in list(named)[:MAX_LEADS]:
        database, schema, name = labels
        database = database or target.server.home_database
        with suppress(CannotSee):
            if name and database in target.databases():
                with target.server.read(database) as reader:
                    found = [table for table in relations_named(reader, {name}) if schema in (None, table.schema)]
                tables[labels] = [Artifact(ArtifactType.TABLE, table.qualified_name, database) for table in found]
    return tables
