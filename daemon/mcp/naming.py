"""Finds the artifact that an agent's text names. The tools trust names, so each is checked here first."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from daemon.mcp.functions import MAX_ECHO
from diagnosis.tools.context import ToolContext
from diagnosis.tools.data.custom_queries import RELATION_TYPES
from diagnosis.tools.inputs import DiagnosisInputs
from monitor.artifacts import Artifact, ArtifactType, metric_artifact, session_artifact, setting_artifact
from monitor.db.catalog import relations_named, split_name
from monitor.errors import NotFound, QueryFailed, UsageError
from monitor.signals import Metric


def artifact_named(inputs: DiagnosisInputs, text: str, types: Iterable[ArtifactType]) -> Artifact:
    """Adds the artifact to the graph if it is new. A bare name is looked up among `types` first."""
    if _has_type(text):
        found = _with_ids(inputs, [text])
    else:
        found = _with_name(inputs, text, types) or _with_name(inputs, text, ArtifactType)
    if not found:
        raise NotFound(
            f"There is no {text[:MAX_ECHO]}: give an id exactly as a tool printed it, such as table:public.orders."
        )
    if len(found) > 1:
        raise UsageError(f"That can mean {' or '.join(found)}: say which.")
    (artifact,) = found.values()
    if artifact not in inputs.graph:
        ToolContext(inputs).start_from(artifact)
    return artifact


def artifact_without_lookup(inputs: DiagnosisInputs, text: str) -> Artifact | None:
    """Does not ask the server, so the artifact may not exist. None for an unknown or ambiguous bare name."""
    home = inputs.target.home_database
    same_name = [one for one in inputs.graph if one.name == text]
    if len(same_name) == 1:
        return same_name[0]
    if not _has_type(id := text.removesuffix(f"@{home}")):
        return None
    type, _, name = id.partition(":")
    return next((one for one in inputs.graph if one.id_from(home) == id), Artifact(ArtifactType(type), name))


def _has_type(text: str) -> bool:
    type, _, name = text.partition(":")
    return bool(name) and type in tuple(ArtifactType)


def _with_name(inputs: DiagnosisInputs, name: str, types: Iterable[ArtifactType]) -> dict[str, Artifact]:
    return _with_ids(inputs, [f"{type}:{name}" for type in types])


def _with_ids(inputs: DiagnosisInputs, ids: list[str]) -> dict[str, Artifact]:
    home, found = inputs.target.home_database, {}
    for id in ids:
        candidates = chain(inputs.graph, _existing(inputs, id))
        if meant := next((one for one in candidates if id in (one.id_from(home), f"{one.id}@{one.database}")), None):
            found[id] = meant
    return found


def _existing(inputs: DiagnosisInputs, text: str) -> Iterator[Artifact]:
    target, window, (type, _, name) = inputs.target, inputs.window, text.partition(":")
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
