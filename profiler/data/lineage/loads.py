"""The statements that fill one table from others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from monitor.artifacts import ArtifactType
from monitor.collectors.base import Target
from monitor.db.reader import Query
from monitor.db.transactions import OWN_MARK
from monitor.sql import parser
from monitor.sql.parser import InvalidSql, Node
from monitor.sql.redaction import sql_without_passwords
from monitor.sql.tokens import Token, find_phrase, split_at, text_of, tokens_of, without_comments
from profiler.data.lineage.datasets import quoted
from profiler.statements.reading_form import parseable

Verb = Literal["insert", "create", "update"]


@dataclass(frozen=True)
class RecordedLoad:
    key: str
    text: str
    calls: int
    rows: int
    sender: ArtifactType = ArtifactType.QUERY
    """With `key`, the artifact: a query, or the function whose body has it."""


@dataclass(frozen=True)
class Write:
    """What a statement puts into a table, as a query."""

    schema: str | None
    table: str
    columns: tuple[str, ...]
    """Empty when it fills them in their order."""
    query: str
    """For an update, it gives every row of the table, with the values that the update would leave in it."""
    verb: Verb = "insert"
    is_temporary: bool = False


_LOADS_QUERY = Query("loading_statements", RecordedLoad)


def read_loads(target: Target, database: str) -> list[RecordedLoad]:
    """The server reads its whole file of texts for this."""
    if (home := target.statements_home) is None:
        return []
    with target.server.read(home.database) as reader:
        loads = reader.rows(_LOADS_QUERY, schema=home.schema, database=database)
    return [replace(one, text=sql_without_passwords(one.text)) for one in loads if OWN_MARK not in one.text]


def insertion_in(statement: str) -> Write | None:
    return next((one for one in writes_in(statement) if one.verb == "insert"), None)


def writes_in(statement: str) -> list[Write]:
    """Of an INSERT … SELECT, CREATE TABLE AS, UPDATE … FROM or MERGE. Empty for any other statement."""
    text = parseable(without_comments(statement)).strip().rstrip(";")
    try:
        (tree,) = parser.parse(text)
    except (InvalidSql, ValueError):
        return []
    read = {"InsertStmt": _insert, "CreateTableAsStmt": _create, "UpdateStmt": _update, "MergeStmt": _merge}
    return list(take_apart(tree, text, tokens_of(text))) if (take_apart := read.get(parser.type_of(tree))) else []


def _until(tokens: Sequence[Token], *phrases: str) -> tuple[Sequence[Token], Sequence[Token]]:
    """The tokens before the first of these phrases outside brackets and CASE, and the rest."""
    cases = 0
    for place, token in enumerate(tokens):
        is_operator = token.word == "from" and place > 0 and tokens[place - 1].word == "distinct"
        if not (token.depth or cases or is_operator) and find_phrase(tokens[place : place + 4], *phrases) == 0:
            return tokens[:place], tokens[place:]
        cases += (token.word == "case") - (token.word == "end")
    return tokens, []


def _insert(insert: Node, text: str, tokens: Sequence[Token]) -> Iterator[Write]:
    if not insert.HasField("select_stmt") or insert.select_stmt.select_stmt.values_lists:
        return
    ctes, rest = _until(tokens, "insert into")
    rest, _ = _until(rest, "on conflict", "returning")
    start = find_phrase(rest, "select", "with", "table") or 0
    while start and rest[start - 1].word == "(":
        start -= 1
    query = f"{text_of(text, ctes)} {text_of(text, rest[start:])}".strip()
    columns = tuple(column.res_target.name for column in insert.cols)
    yield Write(insert.relation.schemaname or None, insert.relation.relname, columns, query)


def _create(create: Node, text: str, tokens: Sequence[Token]) -> Iterator[Write]:
    if parser.enum_name(create, "objtype") == "OBJECT_TABLE" and not create.into.skip_data:
        query, _ = _until(_until(tokens, "as")[1][1:], "with data")
        table, columns = create.into.rel, tuple(parser.words(create.into.col_names))
        is_temporary = table.relpersistence == "t"
        yield Write(table.schemaname or None, table.relname, columns, text_of(text, query), "create", is_temporary)


def _update(update: Node, text: str, tokens: Sequence[Token]) -> Iterator[Write]:
    ctes, rest = _until(tokens, "update")
    assignments, rest = _until(_until(_until(rest, "returning")[0], "set")[1][1:], "from", "where")
    sources, condition = _until(rest, "where")
    if sources or find_phrase(assignments, "select") is not None:
        where = text_of(text, condition[1:]) or "true"
        yield from _as_updated(update.relation, text, ctes, assignments, text_of(text, sources[1:]), where)


def _merge(merge: Node, text: str, tokens: Sequence[Token]) -> Iterator[Write]:
    ctes, rest = _until(tokens, "merge into")
    rest, clauses = _until(_until(_until(rest, "returning")[0], "using")[1][1:], "when")
    split = max(place for place, token in enumerate(rest) if token.word == "on" and not token.depth)
    source, on, table = text_of(text, rest[:split]), text_of(text, rest[split + 1 :]), merge.relation
    for node in merge.merge_when_clauses:
        clause, clauses = _until(clauses[1:], "when")
        head, action = _until(clause, "then")
        condition = text_of(text, _until(head, "and")[1][1:])
        if action[1].word == "insert" and (values := _until(action, "values")[1][2:-1]):
            columns = tuple(column.res_target.name for column in node.merge_when_clause.target_list)
            query = f"SELECT {text_of(text, values)} FROM {source}{f' WHERE {condition}' if condition else ''}"
            yield Write(table.schemaname or None, table.relname, columns, f"{text_of(text, ctes)} {query}".strip())
        elif action[1].word == "update" and head[0].word == "matched":
            where = f"{on} AND ({condition})" if condition else on
            yield from _as_updated(table, text, ctes, action[3:], source, where)


def _as_updated(
    table: Node, text: str, ctes: Sequence[Token], assignments: Sequence[Token], sources: str, where: str
) -> Iterator[Write]:
    pairs = [pair for part in split_at(assignments, ",", 0) for pair in _assigned(text, part)]
    if not pairs:
        return
    alias = quoted(table.alias.aliasname or table.relname)
    name = ".".join(map(quoted, filter(None, [table.schemaname, table.relname])))
    values = ", ".join(f"{value} AS new_{place}" for place, (_, value) in enumerate(pairs))
    matched = f"SELECT true AS is_matched, {values}{f' FROM {sources}' if sources else ''} WHERE {where} LIMIT 1"
    outputs = (
        f"CASE WHEN updated.is_matched THEN updated.new_{place} ELSE {alias}.{quoted(column)} END AS {quoted(column)}"
        for place, (column, _) in enumerate(pairs)
    )
    joined = f"{name} AS {alias} LEFT JOIN LATERAL ({matched}) AS updated ON true"
    query = f"{text_of(text, ctes)} SELECT {', '.join(outputs)}, {alias}.* FROM {joined}".strip()
    yield Write(table.schemaname or None, table.relname, tuple(column for column, _ in pairs), query, "update")


def _assigned(text: str, tokens: Sequence[Token]) -> Iterator[tuple[str, str]]:
    """Of `a = x`, or of `(a, b) = (x, y)`."""
    targets, rest = _until(tokens, "=")
    value = rest[2:] if rest[1:] and rest[1].word == "row" else rest[1:]
    if len(targets) == 1 and value and value[0].word != "default":
        yield targets[0].name, text_of(text, rest[1:])
    elif targets and targets[0].word == "(" and value[1:]:
        names = [token.name for token in targets if token.is_name]
        if value[1].word in ("select", "with"):
            listed = ", ".join(map(quoted, names))
            yield from ((n, f"(SELECT {quoted(n)} FROM {text_of(text, value)} AS assigned ({listed}))") for n in names)
        else:
            yield from zip(names, (text_of(text, part) for part in split_at(value[1:-1], ",", 1)), strict=False)
