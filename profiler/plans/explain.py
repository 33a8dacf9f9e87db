"""Asks the server how it would run a statement, without running it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from psycopg import sql

from monitor.collectors.settings import overrides_for
from monitor.db.catalog import relations_named
from monitor.db.guard.rules import Guard, Purpose
from monitor.db.reader import Reader
from monitor.errors import CannotSee, NotAllowed, QueryFailed
from monitor.sql.tokens import parameter_numbers
from monitor.workload.statements import StatementLoad
from profiler.statements.reading_form import NotPlannable, ReadingForm, reading_form, typed_variants

_KEEP_ALL_CHUNKS = """
    SELECT set_config(name, 'off', true)
    FROM unnest('{timescaledb.enable_chunk_append, timescaledb.enable_constraint_aware_append}'::text[]) AS name
    WHERE current_setting(name, true) = 'on'"""
_PREPARED_NAME = "pgmedic_plan"
_PLANNER_SETTING = re.compile(
    r"enable_|work_mem|hash_mem_multiplier|effective_cache_size|cpu_|\w+_(collapse_limit|page_cost)|constraint_exclusion"
    r"|geqo|recursive_worktable_factor"
)
_TYPE_ERRORS = ("42883", "42725", "42804", "42P18", "42P08", "42846")
_READS_ALL_FIRST = ("Sort", "Hash", "Aggregate", "SetOp")


def steers_planner(setting: str) -> bool:
    return _PLANNER_SETTING.match(setting) is not None


def bears_on_plans(setting: str) -> bool:
    """Also those that our own session overrides, and whose effect it therefore cannot try out."""
    return steers_planner(setting) or re.search("^jit|parallel|^plan_cache_mode", setting) is not None


@dataclass(eq=False)
class PlanNode:
    fields: dict[str, Any]
    parent: "PlanNode | None" = None
    children: list["PlanNode"] = field(default_factory=list)

    @classmethod
    def of(cls, fields: dict[str, Any], parent: "PlanNode | None" = None) -> "PlanNode":
        node = cls(fields, parent)
        node.children = [cls.of(child, node) for child in fields.get("Plans", ())]
        return node

    @property
    def type(self) -> str:
        # TimescaleDB has its own ways to append a hypertable's chunks.
        is_append = self.fields.get("Custom Plan Provider") in ("ChunkAppend", "ConstraintAwareAppend")
        return "Append" if is_append else str(self.fields["Node Type"])

    @property
    def rows(self) -> float:
        return float(self.fields["Plan Rows"])

    @property
    def cost(self) -> float:
        return float(self.fields["Total Cost"])

    @property
    def role(self) -> str:
        return str(self.fields.get("Parent Relationship", ""))

    @property
    def sibling(self) -> "PlanNode | None":
        """The other side of the join above."""
        others = [node for node in self.parent.children if node is not self] if self.parent else []
        return next((node for node in others if node.role in ("Outer", "Inner")), None)

    def walk(self) -> Iterator["PlanNode"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def upward(self) -> Iterator["PlanNode"]:
        """Itself, then each ancestor."""
        node: PlanNode | None = self
        while node:
            yield node
            node = node.parent

    def runs(self) -> float:
        """How often the planner expects to start this node."""
        runs = 1.0
        for node in self.upward():
            if node.parent is None or node.parent.type in ("Materialize", "Hash") or node.role == "InitPlan":
                break
            if node.role == "Inner" and node.parent.type == "Nested Loop" and node.sibling:
                runs *= node.sibling.rows
            elif node.role == "SubPlan":
                runs *= node.parent.rows
        return max(runs, 1)

    def wanted_share(self) -> float:
        """How much of this node's output a LIMIT above it asks for."""
        for node in self.upward():
            if node.parent is None or node.parent.type in _READS_ALL_FIRST:
                break
            if node.parent.type == "Limit":
                return min(1.0, node.parent.cost / max(node.cost, 0.01))
        return 1

    @property
    def tables(self) -> list[str]:
        """Those that it and the nodes below read, without their schemas."""
        return list(dict.fromkeys(n.fields["Relation Name"] for n in self.walk() if "Relation Name" in n.fields))

    @property
    def own_cost(self) -> float:
        return max(0, self.cost - sum(child.cost for child in self.children))

    @property
    def label(self) -> str:
        """It quotes no literal."""
        index, table = self.fields.get("Index Name"), self.fields.get("Relation Name")
        return self.type + (f" using {index}" if index else "") + (f" on {table}" if table else "")

    @property
    def init_parameters(self) -> set[int]:
        """Before PostgreSQL 17, the result of an InitPlan is printed as a parameter too."""
        names = (node.fields.get("Subplan Name", "") for node in self.walk())
        return {number for name in names for number in parameter_numbers(name)}

    @property
    def catalogs(self) -> set[str]:
        """The system catalogs that it reads, without their schema."""
        own = (node.fields for node in self.walk() if node.fields.get("Schema") == "pg_catalog")
        return {fields["Relation Name"] for fields in own if "Relation Name" in fields}

    def shape(self, depth: int = 0) -> tuple[str, ...]:
        """One indented line for each node."""
        per_row = "for each row: " if self.role == "SubPlan" else ""
        below = (line for child in self.children for line in child.shape(depth + 1))
        return (f"{'  ' * depth}{per_row}{self.label}", *below)

    def expressions(self) -> list[str]:
        """All that this node computes or tests."""
        found = [value for name, value in self.fields.items() if name.endswith(("Cond", "Filter", "Call"))]
        return [*map(str, found), *self.fields.get("Output", ())]


@dataclass(frozen=True)
class Plan:
    root: PlanNode
    form: ReadingForm
    settings: dict[str, str]
    """What a later reader must set to see the same names and the same plan."""


def plan_statement(reader: Reader, statement: StatementLoad, *, guesses_types: bool = True) -> Plan:
    """Prefers a session's text, whose real values give the real plan, to the normalised one."""
    example = statement.example
    texts = [example.query] if example and not example.is_query_cut else []
    if statement.text and not (example and statement.text == example.query):
        texts.append(statement.text)
    failure: CannotSee = NotPlannable("only a cut-off text of it was seen (raise track_activity_query_size)")
    for text in texts:
        try:
            form = reading_form(text)
            settings = _settings_for(reader, statement, form)
            if guesses_types:
                return _plan_with_some_types(reader, form, settings)
            return Plan(explain(reader, form.sql, settings), form, settings)
        except (NotAllowed, NotPlannable, QueryFailed) as error:
            failure = error
            if isinstance(error, QueryFailed) and (error.is_denied or error.is_timeout):
                break
    raise failure


def _plan_with_some_types(reader: Reader, form: ReadingForm, settings: dict[str, str]) -> Plan:
    """A driver or a literal gave each value a type, which the server cannot always infer from a bare $n."""
    try:
        return Plan(explain(reader, form.sql, settings), form, settings)
    except QueryFailed as failure:
        if failure.sqlstate in _TYPE_ERRORS:
            for typed in (replace(form, sql=text) for text in typed_variants(form.sql)):
                with suppress(NotAllowed, QueryFailed):
                    return Plan(explain(reader, typed.sql, settings), typed, settings)
        raise


def adopt(reader: Reader, settings: dict[str, str]) -> None:
    # Row security would silently show us no rows. Switched off, it is an error instead.
    for name, value in {**settings, "row_security": "off"}.items():
        reader.set(name, value)


def explain(reader: Reader, query: str, settings: dict[str, str], types: Sequence[str] = ()) -> PlanNode:
    """`types` are those of the parameters, where the server is not to infer them."""
    parameters = len(parameter_numbers(query))
    with reader.attempt(undo=True):
        adopt(reader, settings)
        guard = Guard(Purpose.PLAN)
        guard.require(reader, query)
        if types:
            guard.require(reader, f"SELECT {', '.join(f'NULL::{type}' for type in types)}")
        if not parameters:
            return _explained(reader, query)
        # With NULL for each value, a custom plan and pruned partitions would both be meaningless.
        reader.set("plan_cache_mode", "force_generic_plan")
        reader.set("enable_partition_pruning", "off")
        reader.run(_KEEP_ALL_CHUNKS)
        declared = f"({', '.join(types)})" if types else ""
        reader.run(f"PREPARE {_PREPARED_NAME}{declared} AS {query}")
        try:
            with reader.attempt():
                return _explained(reader, f"EXECUTE {_PREPARED_NAME}({', '.join(['NULL'] * parameters)})")
        finally:
            # A prepared statement outlives the transaction.
            with suppress(CannotSee):
                reader.run(f"DEALLOCATE {_PREPARED_NAME}")


def _explained(reader: Reader, statement: str) -> PlanNode:
    (explained,) = reader.run(f"EXPLAIN (VERBOSE, FORMAT JSON) {statement}")[0][0]
    return PlanNode.of(explained["Plan"] | {"Query Identifier": str(explained.get("Query Identifier", ""))})


def _settings_for(reader: Reader, statement: StatementLoad, form: ReadingForm) -> dict[str, str]:
    overrides = overrides_for(reader, statement.settings_role, statement.artifact.database)
    settings = {name: value for name, value in overrides.items() if steers_planner(name)}
    ((server_path,),) = reader.run("SELECT reset_val FROM pg_settings WHERE name = 'search_path'")
    own_schema = sql.Identifier(statement.role).as_string() if statement.role else "public"
    path = overrides.get("search_path", server_path).replace('"$user"', own_schema)
    return {**settings, "search_path": _path_that_finds(reader, form.unqualified_tables, path)}


def _path_that_finds(reader: Reader, tables: frozenset[str], path: str) -> str:
    """A client may SET its own search_path, which no view shows. One schema that has the missing tables is it."""
    with reader.attempt(undo=True):
        reader.set("search_path", path)
        ((searched,),) = reader.run("SELECT pg_catalog.current_schemas(true)::pg_catalog.text[]")
    found = relations_named(reader, set(tables))
    missing = tables - {relation.name for relation in found if relation.schema in searched}
    homes = [{relation.quoted_schema for relation in found if relation.name == name} for name in missing]
    if any(len(schemas) > 1 for schemas in homes):
        raise NotPlannable("several schemas have its tables, and its search_path is unknown (set it with ALTER ROLE)")
    return ", ".join([path, *sorted(schema for schemas in homes for schema in schemas)])
