"""The functions, triggers and policies that a statement invokes, which its plan does not show."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.indexes.trials import IndexTrial, index_trials
from diagnosis.tools.inputs import PlannedStatement
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import split_name
from monitor.db.reader import Query, Reader
from monitor.errors import CannotSee
from monitor.signals import Sign
from monitor.sql.names import names_called, outline_of
from monitor.sql.parser import Kind
from monitor.sql.redaction import shortened_sql
from monitor.sql.tokens import has_phrase, tokens_of, words_of
from monitor.workload.statements import StatementLoad
from profiler.graph.artifact_graph import Edge
from profiler.plans.accesses import read_accesses
from profiler.plans.explain import plan_statement
from profiler.statements.named_objects import resolve, written_relation
from profiler.statements.routines import statements_in
from profiler.sums.background import function_use

SECONDS_PER_COST = 0.00002
"""The planner's unit on a slow machine."""
EXCESS_FACTOR = 3
"""Times what its plan accounts for. The planner's costs are often out by less."""
LEAST_SECONDS = 0.0002
"""What even a trivial statement takes."""
COSTLY = 500
"""In the planner's units: about a scan of 20,000 rows."""
MAX_ROUTINES = 8
QUOTED_LENGTH = 160

_EVENTS = {"INSERT": 4, "COPY FROM": 4, "DELETE": 8, "UPDATE": 16, "MERGE": 28}
"""As pg_trigger.tgtype has them."""
_WORK_WORDS = ("from", "perform", "execute", "insert", "update", "call", "~", "~*", "!~", "!~*")
_COSTLY_CALLS = ("crypt", "regexp_", "repeat", "to_tsvector")
_SLOW_PATTERNS = {
    "sleeps": ("pg_sleep", "pg_sleep_for", "pg_sleep_until"),
    "loops": ("loop", "generate_series"),
    "calls another server": ("dblink", "dblink_exec", "dblink_connect", "http (", "http_get", "http_post", "http_put"),
    "rebuilds a whole relation": (
        "refresh materialized",
        "analyze",
        "truncate",
        "create table",
        "temp table",
        "temporary table",
    ),
    "takes locks": ("lock table", "pg_advisory_lock", "pg_advisory_xact_lock"),
}


@dataclass(frozen=True)
class _Attached:
    type: str
    relation: str
    name: str | None
    function: str | None


@dataclass(frozen=True)
class _Function:
    name: str
    language: str
    body: str
    arguments: list[str]


_ATTACHED_QUERY = Query("attached_code", _Attached)
_FUNCTIONS_QUERY = Query("user_functions", _Function)
_VOLATILE = (
    "SELECT oid::regprocedure::text FROM pg_proc WHERE proname = ANY (%s) AND provolatile = 'v' AND oid >= 16384"
)


@dataclass(frozen=True)
class Routine:
    hook: Artifact | None
    """The trigger, constraint or policy. None where the statement, a view or a default calls the function."""
    function: Artifact | None


@dataclass(frozen=True)
class NestedCode(Observation):
    routines: tuple[Routine, ...]
    planned_seconds: float | None
    """What its own plan accounts for. None where it has none, or that could not be seen."""
    latency: float

    @property
    def exceeds_its_plan(self) -> bool:
        return self.latency >= EXCESS_FACTOR * (self.planned_seconds or 0)

    @property
    def far_exceeds_its_plan(self) -> bool:
        return self.latency >= 10 * EXCESS_FACTOR * max(self.planned_seconds or 0, LEAST_SECONDS)

    @property
    def summary(self) -> str:
        names = [artifact.id for routine in self.routines if (artifact := routine.hook or routine.function)]
        if not names:
            return "It invokes no trigger, policy or user-defined function."
        planned = (
            f" Its plan accounts for about {units.duration(self.planned_seconds)}." if self.planned_seconds else ""
        )
        return f"It invokes {', '.join(names)}.{planned}"

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.RUNS_INSIDE: self.routines})


@dataclass(frozen=True)
class FunctionBody(Observation):
    language: str
    slow_patterns: tuple[str, ...]
    inner_cost: float
    """The planner's, for its costliest statement."""
    trials: tuple[IndexTrial, ...]
    search_path: str
    is_trivial: bool
    """It only assigns and returns, as one that stamps a row does."""
    load: float | None = None
    """The seconds spent in it each second of the window, with what it calls. None unless track_functions counts it."""
    inner_work: str = ""
    """A sentence on its costliest statement, if that is costly."""
    written: tuple[str, ...] = ()
    """The tables that its statements write to, without their schemas."""
    volatile_call: str | None = None
    """A volatile function in the condition of that statement's costliest scan, which no index can therefore serve."""

    @property
    def summary(self) -> str:
        slow_patterns = [
            *self.slow_patterns,
            *([f"runs a statement of cost {self.inner_cost:,.0f}"] if self.inner_cost >= COSTLY else []),
        ]
        does = f" that {' and '.join(slow_patterns)}" if slow_patterns else ""
        return f"It is a {self.language} function{does}. {self.inner_work}".strip()

    @property
    def signs(self) -> frozenset[Sign]:
        is_narrowed = any(trial.design.spares_most_rows for trial in self.trials)
        return signs_if(
            {Sign.RUNS_INSIDE: self.slow_patterns or self.inner_cost >= COSTLY, Sign.DISCARDS_ROWS: is_narrowed}
        )


@tool(ArtifactType.QUERY)
def find_nested_work(context: ToolContext, query: Artifact) -> NestedCode:
    """Lists the triggers, checks, policies and functions that a statement invokes, which its plan does not show."""
    statement, database = context.statement(query), query.database
    with context.server(database) as reader:
        written = written_relation(reader, statement.text)
        oids = [relation.oid for relation in resolve(reader, outline_of(statement.text).relations)]
        events = _EVENTS.get(statement.command, 0) | _EVENTS["UPDATE"] * has_phrase(statement.text, "do update")
        attached = reader.rows(_ATTACHED_QUERY, oids=oids, written=written.oid if written else 0, events=events)
        called = reader.rows(_FUNCTIONS_QUERY, names=names_called(statement.text))
    context.saw(query)
    routines = [Routine(None, Artifact(ArtifactType.FUNCTION, function.name, database)) for function in called]
    for function in dict.fromkeys(routine.function for routine in routines if routine.function):
        context.link(query, Edge.RUNS, function, Sign.RUNS_INSIDE)
    attached = [one for one in attached if not (one.function or "").startswith("information_schema.")]
    routines += [_follow(context, query, one) for one in attached[:MAX_ROUTINES]]
    planned = (
        context.planned_if_possible(query) if routines and statement.command not in ("CALL", "COPY FROM") else None
    )
    planned_seconds = planned.plan.root.cost * SECONDS_PER_COST if planned else None
    return NestedCode(query, tuple(dict.fromkeys(routines)), planned_seconds, statement.latency)


def _follow(context: ToolContext, query: Artifact, attached: _Attached) -> Routine:
    is_view = attached.type == "view"
    relation = last = Artifact(ArtifactType.VIEW if is_view else ArtifactType.TABLE, attached.relation, query.database)
    context.link(query, Edge.READS, relation)
    context.saw(relation)
    hook = None
    if attached.type not in ("view", "column"):
        hook = last = Artifact(ArtifactType(attached.type), f"{attached.relation}.{attached.name}", query.database)
        context.link(relation, Edge.FIRES if hook.type is ArtifactType.TRIGGER else Edge.CONSTRAINS, hook)
        context.saw(hook, f"It calls {attached.function}." if attached.function else "It runs a subquery.")
    function = Artifact(ArtifactType.FUNCTION, attached.function, query.database) if attached.function else None
    if function:
        context.link(last, Edge.RUNS, function, Sign.RUNS_INSIDE)
    return Routine(hook, function)


@tool(ArtifactType.FUNCTION)
def inspect_function(context: ToolContext, artifact: Artifact) -> FunctionBody:
    """Reads a function's body for what makes one slow: sleeps, loops, and statements whose plans are costly."""
    with context.server(artifact.database) as reader:
        found = reader.rows(_FUNCTIONS_QUERY, names=split_name(reader, artifact.name)[-1:])
        if (function := next((one for one in found if one.name == artifact.name), None)) is None:
            raise CannotSee("it no longer exists")
        family, plans = _with_callees(reader, artifact, [function])
        costly = [planned for planned in plans[:1] if planned.plan.root.cost >= COSTLY]
        volatile = next((name for planned in costly for name in _volatile_in_conditions(reader, planned)), None)
        trials = [trial for planned in costly for trial in index_trials(reader, planned)]
    text = "\n".join(one.body for one in family)
    slow_patterns = _slow_patterns_in(text)
    does_work = has_phrase(text, *_WORK_WORDS) or any(name.startswith(_COSTLY_CALLS) for name in names_called(text))
    is_trivial = bool(text) and not slow_patterns and not does_work
    uses = function_use(context.window, artifact.database)
    # With track_functions = pl, an SQL function is not counted, but what it calls may be.
    called = [uses[name].own_seconds for name in {one.name for one in family} if name in uses]
    load = uses[function.name].seconds if function.name in uses else sum(called) if called else None
    body = FunctionBody(artifact, function.language, slow_patterns, 0, tuple(trials), "", is_trivial, load)
    if plans:
        body = replace(body, inner_cost=plans[0].plan.root.cost, search_path=plans[0].plan.settings["search_path"])
    body = replace(body, inner_work=_work_of(costly[0])) if costly else body
    outlines = (outline_of(part) for one in family for part in statements_in(one.body, one.arguments))
    written = tuple(one.relations[0].name for one in outlines if one.writes and one.relations)
    body = replace(body, written=written, volatile_call=volatile)
    context.saw(artifact, body.summary)
    for trial in (trial for trial in trials if trial.design.spares_most_rows):
        table = table_artifact(trial.table.relation, artifact.database)
        context.saw(table, trial.summary)
        context.link(artifact, Edge.READS, table, Sign.DISCARDS_ROWS)
    return body


def _volatile_in_conditions(reader: Reader, planned: PlannedStatement) -> list[str]:
    filters = " ".join(one.text for access in planned.accesses[:1] for one in access.costliest.by_filter)
    return [name for (name,) in reader.run(_VOLATILE, (list(names_called(filters)),))] if filters else []


def _work_of(planned: PlannedStatement) -> str:
    text = shortened_sql(planned.statement.text, QUOTED_LENGTH)
    root = planned.plan.root
    if planned.statement.command in ("UPDATE", "DELETE") and (written := root.rows) > 1:
        return f"Each time, `{text}` writes an estimated {written:,.0f} rows."
    return (
        f"Each time, `{text}` runs, and its costliest step is {max(root.walk(), key=lambda one: one.own_cost).label}."
    )


def _slow_patterns_in(body: str) -> tuple[str, ...]:
    # EXECUTE takes its statement as a string.
    strings = [token.text.strip("'$") for token in tokens_of(body) if token.kind is Kind.LITERAL]
    texts = [body, *(strings if has_phrase(body, "execute") else ())]
    slow_patterns = [
        name for name, phrases in _SLOW_PATTERNS.items() if any(has_phrase(text, *phrases) for text in texts)
    ]
    sources = (name for text in texts for word, name in pairwise(words_of(text)) if word in ("from", "join"))
    reads_catalog = any(name.startswith(("pg_", "information_schema")) for name in sources)
    return (*slow_patterns, *(["reads system views"] if reads_catalog else []))


def _with_callees(
    reader: Reader, artifact: Artifact, functions: list[_Function]
) -> tuple[list[_Function], list[PlannedStatement]]:
    """What a function calls counts as its own work. Also gives the plans of their statements, the costliest first."""
    family = list(functions)
    for caller in (one for one in family if len(family) < MAX_ROUTINES):
        family += [one for one in reader.rows(_FUNCTIONS_QUERY, names=names_called(caller.body)) if one not in family]
    inner = [planned for one in family for planned in _inner_plans(reader, artifact, one)]
    return family, sorted(inner, key=lambda planned: -planned.plan.root.cost)


def plans_inside(reader: Reader, statement: StatementLoad) -> list[PlannedStatement]:
    """Of the statements in the application's functions that it calls, the costliest first."""
    called = reader.rows(_FUNCTIONS_QUERY, names=names_called(statement.text))
    return _with_callees(reader, statement.artifact, called[:MAX_ROUTINES])[1]


def _inner_plans(reader: Reader, artifact: Artifact, function: _Function) -> list[PlannedStatement]:
    plans = []
    for text in statements_in(function.body, function.arguments) if function.language in ("sql", "plpgsql") else ():
        with suppress(CannotSee), reader.attempt():
            statement = StatementLoad(artifact, text)
            plan = plan_statement(reader, statement)
            plans.append(PlannedStatement(statement, plan, read_accesses(reader, plan.root)))
    return plans
