"""All that one object reads, and all that reads it, as two graphs of artifact ids."""

from contextlib import suppress
from dataclasses import dataclass

from monitor.artifacts import ArtifactType
from monitor.errors import CannotSee, NotFound, QueryFailed
from profiler import graph_library as nx
from profiler.data.lineage.columns import ROWS, Lineage
from profiler.data.lineage.parsing import Ref

_BY_NAME = (ArtifactType.CHECK, ArtifactType.MODEL, ArtifactType.SNAPSHOT, ArtifactType.SEED)


@dataclass(frozen=True)
class LineageOutline:
    """Arrows lead away from `root`. An edge's `note` says that a column only filters, joins or groups."""

    root: str
    upstream: "nx.DiGraph[str]"
    downstream: "nx.DiGraph[str]"


def _new_graph() -> "nx.DiGraph[str]":
    return nx.DiGraph()


def outline_of_object(lineage: Lineage, wanted: str) -> LineageOutline:
    type, _, rest = wanted.partition(":")
    type, name = (type, rest) if type in (*_BY_NAME, "table", "view", "column") and rest else ("", wanted)
    checks = {check.name: check for check in lineage.target.checks() if check.database == lineage.database}
    if type in ("", "check") and name in checks:
        root, graph = checks[name].artifact.id, _new_graph()
        for relation in lineage.parse(checks[name].query).datasets:
            graph.add_edge(root, lineage.artifact(relation).id)
            graph.update(_above(lineage, relation))
        return LineageOutline(root, graph, nx.DiGraph())
    relation, column = _resolved(lineage, type, name)
    if column is None:
        return LineageOutline(lineage.artifact(relation).id, _above(lineage, relation), _below(lineage, relation))
    ref = relation, column
    return LineageOutline(_column_id(lineage, ref), _columns_above(lineage, ref), _columns_below(lineage, ref))


def _resolved(lineage: Lineage, type: str, name: str) -> tuple[str, str | None]:
    models = (node for node in lineage.project.of_type("model", "snapshot", "seed") if node.name == name)
    if type in ("", *_BY_NAME) and (model := next(models, None)) and (built := lineage.find(*model.place[1:])):
        return built.name, None
    spellings = [name.split(".")]
    with suppress(QueryFailed):
        spellings.insert(0, lineage.reader.own("SELECT parse_ident(%s)", (name,))[0][0])
    for parts in spellings if type not in _BY_NAME else ():
        schema = parts[0] if len(parts) == 2 else None
        if type != "column" and len(parts) <= 2 and (dataset := lineage.find(schema, parts[-1])):
            return dataset.name, None
        schema, relation = parts[0] if len(parts) == 3 else None, parts[-2] if len(parts) in (2, 3) else ""
        if type in ("", "column") and (dataset := lineage.find(schema, relation)) and parts[-1] in dataset.columns:
            return dataset.name, parts[-1]
    raise NotFound(
        f"Database {lineage.database} has no table, view, column, model or check {name}: "
        "give it with its schema, as in mart.orders or mart.orders.amount, or name another --database."
    )


def _hops(lineage: Lineage, relation: str, source: str) -> list[list[str]]:
    """The ways from a relation to one of its inputs, each through its model or loading statement."""
    own, steps = lineage.artifact(relation).id, (step for step in lineage.steps(relation) if source in step.inputs)
    return [list(dict.fromkeys([own, step.artifact.id, lineage.artifact(source).id])) for step in steps]


def _above(lineage: Lineage, relation: str) -> "nx.DiGraph[str]":
    graph = _new_graph()
    for name in lineage.upstream((), [relation]).relations:
        for source in dict.fromkeys(source for step in lineage.steps(name) for source in step.inputs):
            for way in _hops(lineage, name, source):
                nx.add_path(graph, way)
    return graph


def _below(lineage: Lineage, relation: str) -> "nx.DiGraph[str]":
    graph, readers = _new_graph(), lineage.downstream(relation)
    for source, reader in readers.edges:
        for way in _hops(lineage, reader, source):
            nx.add_path(graph, reversed(way))
    for check in (check for check in lineage.target.checks() if check.database == lineage.database):
        with suppress(CannotSee):
            read = (name for name in lineage.parse(check.query).datasets if name in readers)
            graph.add_edges_from((lineage.artifact(name).id, check.artifact.id) for name in read)
    return graph


def _column_id(lineage: Lineage, ref: Ref) -> str:
    return f"column:{lineage.column_name(ref)}"


def _columns_above(lineage: Lineage, ref: Ref) -> "nx.DiGraph[str]":
    graph, upstream = _new_graph(), lineage.upstream([ref], [ref[0]])
    for reader, source in upstream.graph.edges:
        if source[1] != ROWS and reader[1] != ROWS:
            graph.add_edge(_column_id(lineage, reader), _column_id(lineage, source))
    root = _column_id(lineage, ref)
    for reader, source in upstream.graph.edges:
        if source[1] != ROWS and reader[1] == ROWS and not graph.has_edge(root, _column_id(lineage, source)):
            graph.add_edge(root, _column_id(lineage, source), note=f"decides the rows of {reader[0]}")
    return graph


def _columns_below(lineage: Lineage, ref: Ref) -> "nx.DiGraph[str]":
    graph, queue = _new_graph(), [ref]
    for source in queue:
        for step in (step for reader in lineage.readers(source[0]) for step in lineage.steps(reader)):
            fed = [(step.output.name, column) for column, refs in step.sources.items() if source in refs]
            graph.add_edges_from((_column_id(lineage, source), _column_id(lineage, one)) for one in fed)
            queue += [one for one in fed if one not in queue]
            if source in step.shaping:
                graph.add_edge(_column_id(lineage, source), lineage.artifact(step.output.name).id, note="its rows")
    return graph
