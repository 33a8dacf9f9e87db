"""Finds the artifact that an agent's text names. The tools trust a name, so none reaches them unchecked."""

from collections.abc import Iterator
from contextlib import suppress

from daemon.agents.functions import MAX_ECHO
from diagnosis.tools.data.own_queries import RELATION_TYPES
from diagnosis.tools.probe import Probe, Scene
from monitor.artifacts import Artifact, ArtifactType, metric_artifact, session_artifact, setting_artifact
from monitor.catalog import relations_named, split_name
from monitor.errors import NotFound, QueryFailed
from monitor.signals import Metric


def artifact_named(scene: Scene, text: str) -> Artifact:
    """One that nothing has led to yet joins the graph."""
    home = scene.target.home_database

    def is_meant(one: Artifact) -> bool:
        return text in (one.id_from(home), f"{one.id}@{one.database}")

    if known := next(filter(is_meant, scene.graph), None):
        return known
    if found := next(filter(is_meant, _existing(scene, text)), None):
        Probe(scene).start_from(found)
        return found
    raise NotFound(f"There is no {text[:MAX_ECHO]}: give an id as a tool has spelled it, such as table:public.orders.")


def _existing(scene: Scene, text: str) -> Iterator[Artifact]:
    target, window, (type, _, name) = scene.target, scene.window, text.partition(":")
    for statement in window.workload:
        yield from (statement.artifact, statement.artifact.sibling(ArtifactType.PLAN))
    yield from map(metric_artifact, Metric)
    yield from (session_artifact(one.pid) for _, sample in window.samples for one in sample.sessions)
    if type == ArtifactType.SETTING and target.setting(name, window.until):
        yield setting_artifact(name)
    databases = target.databases() if target.facts else []
    yield from (Artifact(ArtifactType.DATABASE, database) for database in databases)
    if databases and type in RELATION_TYPES.values():
        database = next((one for one in databases if name.endswith(f"@{one}")), target.home_database)
        with suppress(QueryFailed), target.server.read(database) as reader:
            for one in relations_named(reader, set(split_name(reader, name.removesuffix(f"@{database}")))):
                if one.kind in RELATION_TYPES:
                    yield Artifact(RELATION_TYPES[one.kind], one.qualified_name, database)
