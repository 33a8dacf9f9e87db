"""By which columns a statement looks rows up in each table, told from its text and the catalog, with no plan."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from psycopg import sql

from monitor.db.catalog import NamedRelation, Table, read_table, relations_named
from monitor.db.reader import Reader
from monitor.sql import parser
from monitor.sql.parser import Node
from profiler.plans.conditions import MATCHING, MIRRORED, TESTS, Condition, Test, pattern_test
from profiler.statements.reading_form import parseable

MAX_TABLES = 12
UNCOUNTED_LIST = "= ANY"
"""The operator of a comparison with an array whose length is not in the text."""
_INTEGER_TYPES = ("smallint", "integer", "bigint")
_TEXT_TYPES = ("text", "character varying")


@dataclass(eq=False)
class Lookup:
    """One use of one table."""

    table: Table
    conditions: list[Condition] = field(default_factory=list)
    joins: list[tuple[Condition, "Lookup"]] = field(default_factory=list)
    """Each with the other side."""
    order: tuple[str, ...] = ()
    """The sort keys by which only the first few rows are wanted."""
    alternatives: list[list[list[Condition]]] = field(default_factory=list)
    """For each OR on this table alone, the conditions of each arm."""
    returns_all_found: bool = False
    """The statement's count of rows is the number that pass these conditions, or that its LIMIT asks for."""
    has_other_conditions: bool = False


@dataclass(frozen=True)
class _Key:
    """A column, or something computed from one."""

    lookup: Lookup
    column: str
    text: str


_Outputs = dict[str, _Key | None]
_Scope = list[dict[str, _Outputs]]
"""What each alias offers, from the innermost query outward."""


def read_lookups(reader: Reader, text: str, choose: Callable[[list[NamedRelation]], NamedRelation]) -> list[Lookup]:
    """`choose` picks among relations of one name, since the application's search_path cannot be seen."""
    walker = _Walker(reader, choose)
    for statement in parser.parse(parseable(text))[:1]:
        walker.query(statement, [], {})
        if len(walker.lookups) == 1 and not walker.loses_rows:
            walker.lookups[0].returns_all_found = True
    return walker.lookups


class _Walker:
    def __init__(self, reader: Reader, choose: Callable[[list[NamedRelation]], NamedRelation]) -> None:
        self._reader, self._choose = reader, choose
        self.lookups: list[Lookup] = []
        self.loses_rows = False
        """Somewhere rows are merged, skipped, multiplied, or tested in a way that is not noted."""
        self._relations_left = 4 * MAX_TABLES

    def query(self, node: Node, outer: _Scope, ctes: dict[str, _Outputs]) -> _Outputs:
        sort, ctes = parser.type_of(node), dict(ctes)
        if sort not in ("SelectStmt", "InsertStmt", "UpdateStmt", "DeleteStmt"):
            return {}
        for cte in (one.common_table_expr for one in node.with_clause.ctes):
            ctes[cte.ctename] = {}
            outputs = self.query(parser.unwrapped(cte.ctequery), outer, ctes)
            ctes[cte.ctename], self.loses_rows = {} if cte.aliascolnames else outputs, True
        if sort == "InsertStmt":
            self.loses_rows = True
            return self.query(parser.unwrapped(node.select_stmt), outer, ctes)
        if sort == "SelectStmt" and node.HasField("larg"):
            self.loses_rows = True
            self.query(node.larg, outer, ctes), self.query(node.rarg, outer, ctes)
            return {}
        scope: _Scope = [{}, *outer]
        sources = node.using_clause if sort == "DeleteStmt" else node.from_clause
        for source in (*([] if sort == "SelectStmt" else [node.relation]), *map(parser.unwrapped, sources)):
            self._add(source, scope, ctes)
        self._filter(parser.unwrapped(node.where_clause), scope, ctes, set(scope[0]))
        for target in () if sort == "DeleteStmt" else node.target_list:
            self._subqueries(target, scope, ctes)
        return self._outputs(node, scope) if sort == "SelectStmt" else {}

    def _add(self, source: Node, scope: _Scope, ctes: dict[str, _Outputs]) -> None:
        match parser.type_of(source):
            case "JoinExpr":
                self._join(source, scope, ctes)
            case "RangeVar":
                is_cte = not source.schemaname and source.relname in ctes
                outputs = ctes[source.relname] if is_cte else self._relation(source)
                scope[0][source.alias.aliasname or source.relname] = {} if source.alias.colnames else outputs
            case "RangeSubselect":
                outputs = self.query(parser.unwrapped(source.subquery), scope, ctes)
                scope[0][source.alias.aliasname] = {} if source.alias.colnames else outputs
            case _:
                self.loses_rows = True

    def _relation(self, source: Node) -> _Outputs:
        named = [
            one for one in relations_named(self._reader, {source.relname}) if source.schemaname in ("", one.schema)
        ]
        self._relations_left -= 1
        found = self._choose(named) if named and self._relations_left > 0 and len(self.lookups) < MAX_TABLES else None
        if found and found.kind == "v" and found.schema != "pg_catalog":
            ((definition,),) = self._reader.run("SELECT pg_get_viewdef(%s::oid)", (found.oid,))
            return self.query(parser.parse(definition)[0], [], {})
        if (
            not found
            or found.schema == "pg_catalog"
            or not (table := read_table(self._reader, found.schema, found.name))
        ):
            self.loses_rows = True
            return {}
        self.lookups.append(lookup := Lookup(table))
        return {column.bare_name: _Key(lookup, name, name) for name, column in table.columns.items()}

    def _join(self, join: Node, scope: _Scope, ctes: dict[str, _Outputs]) -> None:
        sides = []
        for side in (join.larg, join.rarg):
            known = set(scope[0])
            self._add(parser.unwrapped(side), scope, ctes)
            sides.append(set(scope[0]) - known)
        left, right = sides
        # An outer join keeps all rows of one side, whatever its condition.
        narrowed = {"JOIN_INNER": left | right, "JOIN_LEFT": right, "JOIN_RIGHT": left}
        aliases = narrowed.get(parser.enum_name(join, "jointype"), set())
        self._filter(parser.unwrapped(join.quals), scope, ctes, aliases)
        for name in parser.words(join.using_clause):
            keys = [_column([{alias: scope[0][alias] for alias in side}], [name]) for side in sides]
            _equate(keys[0], keys[1], _lookups_of(scope, aliases))

    def _filter(self, condition: Node, scope: _Scope, ctes: dict[str, _Outputs], aliases: set[str]) -> None:
        narrowed = _lookups_of(scope, aliases)
        for conjunct in _conjuncts(condition):
            self._subqueries(conjunct, scope, ctes)
            if self._is_volatile(conjunct) or not _note(conjunct, scope, narrowed):
                self.loses_rows = True
                for key in _keys_in(conjunct, scope):
                    key.lookup.has_other_conditions = True

    def _is_volatile(self, expression: Node) -> bool:
        """It is worked out anew for each row, so no index can be asked for it."""
        names = _calls_in(expression)
        volatile = "SELECT FROM pg_proc WHERE proname = ANY (%s::name[]) AND provolatile = 'v'"
        return bool(names and self._reader.run(volatile, (names,)))

    def _subqueries(self, expression: Node, scope: _Scope, ctes: dict[str, _Outputs]) -> None:
        for link in parser.outermost(expression, "SubLink"):
            self.loses_rows = True
            self.query(parser.unwrapped(link.subselect), scope, ctes)

    def _outputs(self, select: Node, scope: _Scope) -> _Outputs:
        targets = [(one.res_target.name, parser.unwrapped(one.res_target.val)) for one in select.target_list]
        calls = [call for _, value in targets for call in parser.outermost(value, "FuncCall")]
        names = [name for call in calls for name in _calls_in(call)]
        not_one_for_one = (
            "SELECT FROM pg_proc WHERE proname = ANY (%s::name[]) AND (prokind IN ('a', 'w') OR proretset)"
        )
        merges = bool(
            select.group_clause or select.distinct_clause or (names and self._reader.run(not_one_for_one, (names,)))
        )
        is_limited, skips = select.HasField("limit_count"), select.HasField("limit_offset")
        self.loses_rows |= merges or skips or (is_limited and bool(select.sort_clause))
        if is_limited and not merges and not skips:
            _note_order([one.sort_by for one in select.sort_clause], scope)
        outputs: _Outputs = {}
        # A condition on its result is not one on its tables.
        for name, value in () if is_limited or skips or any(call.HasField("over") for call in calls) else targets:
            if parser.type_of(value) != "ColumnRef":
                outputs[name] = _key(value, scope)
            elif value.fields[-1].HasField("a_star"):
                for alias in parser.words(value.fields)[-1:] or scope[0]:
                    outputs |= scope[0].get(alias, {})
            else:
                outputs[name or parser.words(value.fields)[-1]] = _key(value, scope)
        return outputs


def _calls_in(node: Node) -> list[str]:
    return [parser.words(one.funcname)[-1] for one in parser.walk(node) if parser.type_of(one) == "FuncCall"]


def _is_fraction(wrapped: Node) -> bool:
    node = parser.unwrapped(wrapped)
    if parser.type_of(node) == "TypeCast":
        return parser.words(node.type_name.names)[-1] in ("numeric", "float4", "float8")
    return parser.type_of(node) == "A_Const" and not node.fval.fval.lstrip("-").isdigit() and node.HasField("fval")


def _lookups_of(scope: _Scope, aliases: set[str]) -> set[Lookup]:
    return {key.lookup for alias in aliases for key in scope[0][alias].values() if key}


def _conjuncts(node: Node) -> Iterator[Node]:
    if parser.type_of(node) == "BoolExpr" and parser.enum_name(node, "boolop") == "AND_EXPR":
        yield from (conjunct for part in node.args for conjunct in _conjuncts(parser.unwrapped(part)))
    elif parser.type_of(node) != "Node":  # An empty wrapper is no condition.
        yield node


def _column(scope: _Scope, words: list[str]) -> _Key | None:
    *qualifiers, name = words
    offers = (own for level in scope for alias, own in level.items() if not qualifiers or alias == qualifiers[-1])
    return next((outputs[name] for outputs in offers if name in outputs), None)


def _keys_in(node: Node, scope: _Scope) -> list[_Key]:
    return [key for one in parser.walk(node) if parser.type_of(one) == "ColumnRef" and (key := _key(one, scope))]


def _string(node: Node) -> str | None:
    node = parser.unwrapped(node.arg) if parser.type_of(node) == "TypeCast" else node
    return node.sval.sval if parser.type_of(node) == "A_Const" and node.HasField("sval") else None


def _key(wrapped: Node, scope: _Scope) -> _Key | None:
    node = parser.unwrapped(wrapped)
    match parser.type_of(node):
        case "ColumnRef" if not node.fields[-1].HasField("a_star"):
            return _column(scope, parser.words(node.fields))
        case "TypeCast" if parser.words(node.type_name.names)[-1] == "text" and (key := _key(node.arg, scope)):
            return key if key.lookup.table.columns[key.column].type in _TEXT_TYPES else None
        case "FuncCall" if len(node.args) == 1 and (key := _key(node.args[0], scope)):
            name = parser.words(node.funcname)[-1]
            is_known = name in ("lower", "upper", "md5", "btrim", "abs")
            return _Key(key.lookup, key.column, f"{name}({key.text})") if is_known else None
        case "A_Expr" if parser.words(node.name) == ["->>"] and (key := _key(node.lexpr, scope)):
            if (member := _string(parser.unwrapped(node.rexpr))) is not None:
                return _Key(key.lookup, key.column, f"{key.text} ->> {sql.quote(member)}")
    return None


def _condition(key: _Key, test: Test, operator: str, lookups: int = 1) -> Condition:
    return Condition(f"{key.text} {operator}", (key.column,), test, key.text, operator, lookups=lookups)


def _note(conjunct: Node, scope: _Scope, narrowed: set[Lookup]) -> bool:
    """Whether an index could test it."""
    sort = parser.type_of(conjunct)
    if sort == "A_Expr" and parser.words(conjunct.name)[-1] == "=" and parser.enum_name(conjunct, "kind") == "AEXPR_OP":
        left, right = _key(conjunct.lexpr, scope), _key(conjunct.rexpr, scope)
        if left and right:
            return _equate(left, right, narrowed)
    if sort == "BoolExpr" and parser.enum_name(conjunct, "boolop") == "OR_EXPR":
        arms = [[_read(one, scope, narrowed) for one in _conjuncts(parser.unwrapped(arm))] for arm in conjunct.args]
        lookups = {one[0] if one else None for arm in arms for one in arm}
        if len(lookups) == 1 and (lookup := lookups.pop()):
            lookup.alternatives.append([[one[1] for one in arm if one] for arm in arms])
            return True
    elif found := _read(conjunct, scope, narrowed):
        found[0].conditions.append(found[1])
        return True
    return False


def _read(conjunct: Node, scope: _Scope, narrowed: set[Lookup]) -> tuple[Lookup, Condition] | None:
    for side, others, test, operator, count in _readings(conjunct):
        key = _key(side, scope)
        if key and key.lookup in narrowed and not any(_keys_in(other, scope) for other in others):
            # The server would cast the column to meet it.
            if key.lookup.table.columns[key.column].type in _INTEGER_TYPES and any(map(_is_fraction, others)):
                return None
            return key.lookup, _condition(key, test, operator, count)
    return None


def _readings(conjunct: Node) -> Iterator[tuple[Node, list[Node], Test, str, int]]:
    """Each way to read it as a key, what that is compared with, the test, its operator, and the number of values."""
    match parser.type_of(conjunct):
        case "ColumnRef":
            yield conjunct, [], Test.EQUAL, "IS", 1
        case "BoolExpr" if parser.enum_name(conjunct, "boolop") == "NOT_EXPR":
            yield conjunct.args[0], [], Test.EQUAL, "IS", 1
        case "NullTest" if parser.enum_name(conjunct, "nulltesttype") == "IS_NULL":
            yield conjunct.arg, [], Test.EQUAL, "IS NULL", 1
        case "A_Expr":
            left, right, operator = conjunct.lexpr, conjunct.rexpr, parser.words(conjunct.name)[-1]
            match parser.enum_name(conjunct, "kind"):
                case "AEXPR_OP" if operator in TESTS or operator in MIRRORED:
                    if operator in TESTS:
                        yield left, [right], TESTS[operator], operator, 1
                    if operator in MIRRORED:
                        yield right, [left], TESTS[MIRRORED[operator]], MIRRORED[operator], 1
                case "AEXPR_IN" | "AEXPR_OP_ANY" if operator == "=":
                    count = len(right.list.items) or len(right.a_array_expr.elements)
                    yield left, [right], Test.EQUAL, "IN" if count else UNCOUNTED_LIST, count or 1
                case "AEXPR_BETWEEN":
                    yield left, [right], Test.RANGE, ">=", 1
                case "AEXPR_LIKE" | "AEXPR_ILIKE" | "AEXPR_OP" if operator in MATCHING:
                    if (test := pattern_test(operator, _string(parser.unwrapped(right)))) is not Test.OTHER:
                        yield left, [right], test, operator, 1


def _equate(left: _Key | None, right: _Key | None, narrowed: set[Lookup]) -> bool:
    if not left or not right or left.lookup is right.lookup:
        return False
    for key, other in ((left, right), (right, left)):
        if key.lookup in narrowed:
            key.lookup.joins.append((_condition(key, Test.EQUAL, "="), other.lookup))
    return True


def _note_order(sorts: list[Node], scope: _Scope) -> None:
    keys = [key for one in sorts if (key := _key(one.node, scope)) and key.text == key.column]
    if len(keys) == len(sorts) and len({key.lookup for key in keys}) == 1:
        keys[0].lookup.order = tuple(key.column + _direction(sort) for key, sort in zip(keys, sorts, strict=True))


def _direction(sort: Node) -> str:
    """As a plan prints it."""
    is_descending, nulls = parser.enum_name(sort, "sortby_dir") == "SORTBY_DESC", parser.enum_name(sort, "sortby_nulls")
    if is_descending:
        return " DESC NULLS LAST" if nulls == "SORTBY_NULLS_LAST" else " DESC"
    return " NULLS FIRST" if nulls == "SORTBY_NULLS_FIRST" else ""
