"""Which columns each column comes from. It is read as it is needed, so that its cost follows the question."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from sqlglot import exp

from monitor.artifacts import Artifact
from monitor.collectors.base import Target
from monitor.data.dbt.artifacts import Node
from monitor.data.dbt.project import artifact_of
from monitor.data.reader import DataReader
from monitor.errors import BlindSpot, CannotSee
from monitor.sql.tokens import without_comments
from profiler import graph_library as nx
from profiler.data.lineage.datasets import Dataset, Listed, list_relations, quoted, read_dataset, views_reading
from profiler.data.lineage.loads import RecordedLoad, Verb, Write, read_loads, writes_in
from profiler.data.lineage.parsing import ParsedQuery, Ref
from profiler.data.lineage.routines import read_routine_loads
from profiler.statements.syntax import Unparsed

MAX_RELATIONS = 500
ROWS = ""
"""In place of a column: which rows a relation has."""


@dataclass(frozen=True, eq=False)
class Step:
    """How a relation gets its rows: by its own definition, a dbt model, or a loading statement."""

    artifact: Artifact
    output: Dataset
    text: str
    columns: tuple[str, ...]
    """The columns that the query's outputs fill, in order."""
    parsed: ParsedQuery | None
    model: Node | None = None
    calls: int = 0
    rows: int = 0
    """`calls` and `rows` are a loading statement's, since the statistics were reset."""
    verb: Verb = "insert"

    @property
    def is_one_off(self) -> bool:
        """A CREATE TABLE AS that ran once often makes a copy that is meant to stay as it is."""
        return self.verb == "create" and self.calls == 1

    @property
    def is_dbt_model(self) -> bool:
        """Its rows are only as wrong as its query, its inputs or its last build are, so they need no profile."""
        return bool(self.model and self.model.resource_type == "model")

    @property
    def is_built_whole(self) -> bool:
        return bool(self.model and self.model.config.materialized == "table")

    @property
    def is_repeatable(self) -> bool:
        """Whether its query gives the relation's rows. A snapshot keeps old ones, and an update adds none."""
        return self.verb != "update" and not (self.model and self.model.resource_type == "snapshot")

    @cached_property
    def sources(self) -> dict[str, set[Ref]]:
        parsed = self.parsed
        if parsed is None:
            return {column: set(self._catalog_refs) for column in self.columns}
        made = zip(self.columns, parsed.outputs, strict=False)
        return {column: self._upstream(ref for part in parts for ref in parsed.refs(part)) for column, parts in made}

    @cached_property
    def shaping(self) -> set[Ref]:
        """The columns that decide which rows there are, plus those in pg_depend that the parser did not find."""
        if self.parsed is None:
            return set(self._catalog_refs)
        placed = {ref for column in self.parsed.tree.find_all(exp.Column) for ref in self.parsed.refs(column)}
        return self._upstream(self.parsed.shaping | (self._catalog_refs - placed))

    @property
    def inputs(self) -> list[str]:
        named = [*(self.parsed.datasets if self.parsed else ()), *(name for name, _ in self.output.depends_on)]
        return [name for name in dict.fromkeys(named) if name != self.output.name]

    def passed_on(self, column: str) -> Ref | None:
        parts = dict(zip(self.columns, self.parsed.outputs, strict=False)).get(column) if self.parsed else None
        ref = self.parsed.passed_on(parts[0]) if self.parsed and parts else None
        return ref if ref and ref[0] != self.output.name else None

    @cached_property
    def _catalog_refs(self) -> set[Ref]:
        return {(relation, column) for relation, column in self.output.depends_on if column}

    def _upstream(self, refs: Iterable[Ref]) -> set[Ref]:
        """An incremental load also reads its own table."""
        return {ref for ref in refs if ref[0] != self.output.name}


@dataclass
class Upstream:
    """All that some columns depend on. Arrows lead upstream, between pairs of a relation and a column or ROWS."""

    roots: list[Ref]
    graph: "nx.DiGraph[Ref]" = field(default_factory=lambda: nx.DiGraph())
    values: set[Ref] = field(default_factory=set)
    """The columns whose values reach the roots, as opposed to those that only filter, join or group."""

    @cached_property
    def relations(self) -> list[str]:
        """The nearest first."""
        return list(dict.fromkeys(relation for relation, _ in self.graph))

    def columns_of(self, relation: str) -> list[str]:
        return [column for name, column in self.graph if name == relation and column != ROWS]

    def feeds(self, relation: str, column: str | None, reader: Ref) -> bool:
        source = relation, column or ROWS
        return source in self.graph and reader in self.graph and nx.has_path(self.graph, reader, source)

    def carrying(self, relation: str, column: str | None = None) -> list[str]:
        """The relations through which that one, or its column, reaches the roots. It is the last."""
        ends = [ref for ref in self.graph if ref[0] == relation and column in (None, ref[1])]
        between = {name for end in ends for name, _ in nx.ancestors(self.graph, end)}
        return [*(name for name in self.relations if name in between - {relation}), relation]


def _likeliest_first(step: Step) -> tuple[bool, ...]:
    is_incremental = bool(step.parsed and step.output.name in step.parsed.datasets)
    return step.verb == "update", step.is_one_off, not is_incremental


class Lineage:
    """For one database, and one thread."""

    def __init__(
        self,
        target: Target,
        database: str,
        loads: list[RecordedLoad] | None = None,
        *,
        max_relations: float = MAX_RELATIONS,
    ) -> None:
        self.max_relations = max_relations
        self.target, self.database, self.reader = target, database, DataReader(target.server, database)
        self.project = target.dbt.project()
        self.gaps: dict[str, str] = {}
        """By relation: what could not be seen of it."""
        self._loads = loads
        self._datasets: dict[str, Dataset | None] = {}
        self._found: dict[tuple[str | None, str], Dataset | None] = {}
        self._steps: dict[str, list[Step]] = {}
        self._parsed: dict[str, ParsedQuery] = {}
        self._origins: dict[Ref, list[Ref]] = {}

    def dataset(self, name: str) -> Dataset:
        if (dataset := self.dataset_if_any(name)) is None:
            raise CannotSee(f"{name} no longer exists")
        return dataset

    def dataset_if_any(self, name: str) -> Dataset | None:
        if name not in self._datasets:
            self._datasets[name] = read_dataset(self.reader, name)
        return self._datasets[name]

    def find(self, schema: str | None, name: str) -> Dataset | None:
        """A bare name is looked up on the role's search_path, and then taken as the only relation so named."""
        if (schema, name) not in self._found:
            found = self.reader.own(
                """SELECT format('%%I.%%I', n.nspname, c.relname), pg_table_is_visible(c.oid)
                   FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
                   WHERE c.relname = %s::name AND n.nspname = coalesce(%s::name, n.nspname)
                     AND c.relpersistence <> 't'""",
                (name, schema),
            )
            meant = [full for full, is_visible in found if is_visible or len(found) == 1]
            self._found[schema, name] = self.dataset_if_any(meant[0]) if meant else None
        return self._found[schema, name]

    @cached_property
    def search_path(self) -> list[str]:
        """The quoted schemas in which the watching role's queries look names up."""
        return [name for (name,) in self.reader.own("SELECT quote_ident(unnest(current_schemas(true)))")]

    @cached_property
    def listing(self) -> list[Listed]:
        return list_relations(self.reader)

    def parse(self, text: str) -> ParsedQuery:
        if text not in self._parsed:
            self._parsed[text] = ParsedQuery(text, self.find)
        return self._parsed[text]

    @property
    def loads(self) -> list[RecordedLoad]:
        if self._loads is None:
            self._loads = read_loads(self.target, self.database)
        return self._loads

    @cached_property
    def _writes(self) -> dict[str, list[tuple[RecordedLoad, Write]]]:
        """By the bare name of the table."""
        found = defaultdict(list)
        sent = ((load, write) for load in self.loads for write in writes_in(load.text) if not write.is_temporary)
        for load, write in (*read_routine_loads(self.reader), *sent):
            found[write.table].append((load, write))
        return found

    def node_of(self, relation: str) -> Node | None:
        dataset = self.dataset(relation)
        return self.project.at(self.database, dataset.schema, dataset.bare_name)

    def step(self, relation: str) -> Step | None:
        return next(iter(self.steps(relation)), None)

    def steps(self, relation: str) -> list[Step]:
        """Empty for a source. Only a table can have several steps, and its recurring load comes first."""
        if relation not in self._steps:
            self._steps[relation] = list(self._read_steps(self.dataset(relation)))
        return self._steps[relation]

    def is_source(self, relation: str) -> bool:
        """Nothing keeps filling it from other relations."""
        return not any(step.is_repeatable and not step.is_one_off for step in self.steps(relation))

    def is_copy(self, relation: str) -> bool:
        """CREATE TABLE AS made it, perhaps as a record of how things were."""
        steps = self.steps(relation)
        return bool(steps) and all(step.verb == "create" for step in steps)

    def known_steps(self) -> list[Step]:
        """The steps read so far, which are those upstream of the symptoms."""
        return [step for steps in self._steps.values() for step in steps]

    def _read_steps(self, dataset: Dataset) -> Iterator[Step]:
        node = self.node_of(dataset.name)
        model = node if node and node.resource_type in ("model", "snapshot") else None
        artifact = artifact_of(model, self.database) if model else dataset.artifact(self.database)
        if dataset.definition:
            parsed = self._parsed_for(
                dataset, dataset.definition, "comes from pg_depend, which has no detail by column"
            )
            yield Step(artifact, dataset, dataset.definition, tuple(dataset.columns), parsed, model)
        elif model and model.compiled_code:
            text = without_comments(model.compiled_code).strip().rstrip(";")
            if parsed := self._parsed_for(dataset, text, "is unknown"):
                columns = tuple(parts[0].alias_or_name for parts in parsed.outputs)
                if unknown := set(columns) - set(dataset.columns):
                    stale = f"The dbt manifest is stale, or was not built: {dataset.name} has no column {min(unknown)}"
                    self.gaps[dataset.name] = str(BlindSpot(stale, f"run dbt build --select {model.name}."))
                yield Step(artifact, dataset, text, columns, parsed, model)
        else:
            steps = [step for step in self._loading_steps(dataset) if step.inputs]
            yield from sorted(steps, key=_likeliest_first)

    def _loading_steps(self, table: Dataset) -> Iterator[Step]:
        for load, write in self._writes.get(table.bare_name, ()):
            is_its_own = self.find(write.schema, write.table) == table
            if is_its_own and (parsed := self._parsed_for(table, write.query, "is unknown")):
                artifact = Artifact(load.sender, load.key, self.database)
                columns = (write.columns or tuple(table.columns))[: len(parsed.outputs)]
                yield Step(artifact, table, write.query, columns, parsed, None, load.calls, load.rows, write.verb)

    def _parsed_for(self, dataset: Dataset, text: str, outcome: str) -> ParsedQuery | None:
        try:
            return self.parse(text)
        except Unparsed as failure:
            self.gaps[dataset.name] = f"The lineage of {dataset.name} {outcome}: {failure}."
            return None

    def upstream(self, values: Iterable[Ref], relations: Iterable[str]) -> Upstream:
        """Returns all that these columns, and the rows of these relations, depend on."""
        found = Upstream([*sorted(values), *((relation, ROWS) for relation in relations)])
        found.graph.add_nodes_from(found.roots)
        queue = [(ref, True) for ref in found.roots]
        queued, reached = set(queue), set[str]()
        for ref, is_value in queue:
            if is_value:
                found.values.add(ref)
            for source, gives_value in self._sources_of(ref):
                found.graph.add_edge(ref, source)
                if (entry := (source, is_value and gives_value)) not in queued:
                    queued.add(entry)
                    queue.append(entry)
            reached.add(ref[0])
            if len(reached) > self.max_relations:
                raise CannotSee(f"it depends on more than {self.max_relations} relations")
        return found

    def _sources_of(self, ref: Ref) -> Iterator[tuple[Ref, bool]]:
        relation, column = ref
        for step in self.steps(relation):
            if column == ROWS:
                yield from (((name, ROWS), True) for name in step.inputs)
                yield from ((source, False) for source in sorted(step.shaping))
            else:
                yield from ((source, True) for source in sorted(step.sources.get(column, ())))

    def origins(self, ref: Ref) -> list[Ref]:
        """The column, and each one upstream that it merely passes on. The last is where its values are made."""
        if ref in self._origins:
            return self._origins[ref]
        chain = [ref]
        while (step := self.step(chain[-1][0])) and (source := step.passed_on(chain[-1][1])) and source not in chain:
            chain.append(source)
        return self._origins.setdefault(ref, chain)

    def readers(self, relation: str) -> list[str]:
        """The relations that are made directly from it."""
        name, node = self.dataset(relation).bare_name.lower(), self.node_of(relation)
        writes = (write for own in self._writes.values() for _, write in own if name in write.query.lower())
        # A model can name a relation without ref() or source().
        models = self._stored_children(node) if node else self._models_naming(name)
        places = [*((write.schema, write.table) for write in writes), *(model.place[1:] for model in models)]
        filled = (dataset.name for place in places if (dataset := self.find(*place)))
        loaded = (table for table in filled if any(relation in step.inputs for step in self.steps(table)))
        return list(dict.fromkeys([*views_reading(self.reader, relation), *loaded]))

    def _stored_children(self, node: Node) -> Iterator[Node]:
        for child in self.project.children(node):
            if child.resource_type in ("model", "snapshot"):
                yield from self._stored_children(child) if child.is_ephemeral else [child]

    def _models_naming(self, name: str) -> Iterator[Node]:
        return (one for one in self.project.of_type("model", "snapshot") if name in (one.compiled_code or "").lower())

    def downstream(self, relation: str) -> "nx.DiGraph[str]":
        """Arrows lead to the readers."""
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_node(relation)
        queue = [relation]
        for name in queue:
            if len(queue) > self.max_relations:
                self.gaps[relation] = (
                    f"{relation} is read by more than {self.max_relations} relations, "
                    "and only the nearest were looked at."
                )
                break
            for reader in self.readers(name):
                queue += [] if reader in graph else [reader]
                graph.add_edge(name, reader)
        return graph

    def pages_in(self, relations: Iterable[str]) -> int:
        """Their size with their partitions, from pg_class.relpages."""
        oids = [self.dataset(name).oid for name in relations]
        ((pages,),) = self.reader.own(
            """SELECT sum(relpages) FROM pg_class WHERE oid = ANY (%s::oid[])
                  OR oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (%s::oid[]))""",
            (oids, oids),
        )
        return int(pages or 0)

    def artifact(self, relation: str) -> Artifact:
        return self.dataset(relation).artifact(self.database)

    def quote(self, name: str) -> str:
        return str(self.reader.own("SELECT quote_ident(%s)", (name,))[0][0])

    def column_name(self, ref: Ref) -> str:
        known = self.dataset(ref[0]).columns.get(ref[1])
        return f"{ref[0]}.{known.quoted if known else quoted(ref[1])}"
