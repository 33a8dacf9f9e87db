"""Finds the artifact that an agent's text names. The tools trust names, so each is checked here first."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from diagnosis.agent.functions import MAX_ECHO
from diagnosis.tools.context import ToolContext
from diagnosis.tools.data.custom_queries import RELATION_TYPES
from diagnosis.tools.inputs import DiagnosisInputs
from monitor.artifacts import Artifact, ArtifactType, metric_artifact, session_artifact
from monitor.db.catalog import relations_named
from monitor.db.reader import Query
from monitor.errors import CannotSee, NotFound, UsageError
from monitor.signals import Metric
from monitor.sql.tokens import tokens_of

CHOICES_SHOWN = 8


@dataclass(frozen=True)
class _Object:
    type: str
    name: str
    is_in_database: bool


_OBJECTS_QUERY = Query("objects_named", _Object)


def artifact_named(inputs: DiagnosisInputs, text: str, types: Iterable[ArtifactType] = ()) -> Artifact:
    """Adds the artifact to the graph if it is new. A name with no type is looked for among `types` first."""
    type, _, name = text.partition(":") if _has_type(text) else ("", "", text)
    home, databases = inputs.target.home_database, inputs.target.databases() if inputs.target.facts else []
    database = next((one for one in databases if name.endswith(f"@{one}")), None)
    name = name.removesuffix(f"@{database}") if database else name

    def fitting(candidates: Iterable[Artifact]) -> list[Artifact]:
        named = [one for one in candidates if type in ("", one.type) and _is_called(one, name)]
        named = [one for one in named if database in (None, one.database) or one.database is None]
        for is_better in (
            lambda one: one.name == name,
            lambda one: one.type in types,
            lambda one: one.database == home,
        ):
            named = list(filter(is_better, named)) or named
        return list({one.id_from(home): one for one in reversed(named)}.values())

    known = [*inputs.graph, *_recorded(inputs, databases)]
    found = [one for one in fitting(known) if type and one.name == name]
    for where in [database] if database else dict.fromkeys([inputs.likeliest_database(), home]):
        found = found or fitting([*known, *_on_the_server(inputs, name, where)])
    if not found:
        raise NotFound(
            f"There is no {text[:MAX_ECHO]}: give an id exactly as a tool printed it, such as table:public.orders, "
            "with @DATABASE after it if it is in another database."
        )
    if len(found) > 1:
        raise UsageError(f"That can mean {' or '.join(one.id_from(home) for one in found[:CHOICES_SHOWN])}: say which.")
    if found[0] not in inputs.graph:
        ToolContext(inputs).start_from(found[0])
    return found[0]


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


def bare_name(name: str) -> str:
    """The last part of a SQL name, without quotes. Any other name stays whole."""
    return (_parts(name) or [name])[-1]


def _has_type(text: str) -> bool:
    type, _, name = text.partition(":")
    return bool(name) and type in tuple(ArtifactType)


def _parts(name: str) -> list[str]:
    tokens = tokens_of(name.removesuffix("()"))
    is_sql_name = all(one.is_name for one in tokens[::2]) and all(one.word == "." for one in tokens[1::2])
    return [one.name for one in tokens[::2]] if is_sql_name else []


def _is_called(artifact: Artifact, name: str) -> bool:
    """Its schema and its table may be left out."""
    return artifact.name == name or (bool(parts := _parts(name)) and _parts(artifact.name)[-len(parts) :] == parts)


def _recorded(inputs: DiagnosisInputs, databases: list[str]) -> Iterator[Artifact]:
    for statement in inputs.window.workload:
        yield from (statement.artifact, statement.artifact.sibling(ArtifactType.PLAN))
    yield from map(metric_artifact, Metric)
    samples = [sample for _, sample in inputs.window.samples]
    yield from map(session_artifact, {one.pid for sample in samples for one in sample.sessions})
    yield from (Artifact(ArtifactType.CLIENT, name) for name in {g.client for one in samples for g in one.connections})
    yield from (Artifact(ArtifactType.DATABASE, database) for database in databases)


def _on_the_server(inputs: DiagnosisInputs, name: str, database: str) -> Iterator[Artifact]:
    if inputs.outage:
        return
    with suppress(CannotSee), inputs.target.server.read(database) as reader:
        for relation in relations_named(reader, {bare_name(name)}):
            if relation.kind in RELATION_TYPES:
                yield Artifact(RELATION_TYPES[relation.kind], relation.qualified_name, database)
        for one in reader.rows(_OBJECTS_QUERY, name=bare_name(name), text=name):
            yield Artifact(ArtifactType(one.type), one.name, database if one.is_in_database else None)
