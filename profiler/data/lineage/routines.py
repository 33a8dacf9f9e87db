"""The loading statements in the bodies of SQL and PL/pgSQL functions and procedures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from monitor.artifacts import ArtifactType
from monitor.data.reader import DataReader
from monitor.db.reader import Query
from monitor.sql.redaction import sql_without_passwords
from monitor.sql.tokens import Token, find_phrase, parameter_numbers, spliced, split_at, text_of, tokens_of
from profiler.data.lineage.datasets import quoted
from profiler.data.lineage.loads import RecordedLoad, Write, writes_in

_STARTS = ("insert into", "update", "merge into", "create", "with")


@dataclass(frozen=True)
class _Routine:
    name: str
    body: str
    arguments: list[str]


_ROUTINES_QUERY = Query("loading_routines", _Routine)


def read_routine_loads(reader: DataReader) -> Iterator[tuple[RecordedLoad, Write]]:
    """A temporary table that the routine makes becomes a CTE of the statements after it."""
    for routine in reader.rows(_ROUTINES_QUERY):
        temporary: dict[str, str] = {}
        for statement in _statements(routine):
            for write in writes_in(statement):
                query = _with_ctes(write.query, temporary)
                if write.is_temporary:
                    temporary[write.table] = query
                    continue
                # A routine is written to be run again, though no view counts its calls by default.
                load = RecordedLoad(routine.name, statement, 2, 0, ArtifactType.FUNCTION)
                yield load, Write(write.schema, write.table, write.columns, query, write.verb)


def _statements(routine: _Routine) -> Iterator[str]:
    body = sql_without_passwords(routine.body)
    tokens = tokens_of(body)
    variables = [*filter(None, routine.arguments), *_declared(tokens)]
    for part in split_at(tokens, ";"):
        if (start := find_phrase(part, *_STARTS, depth=0)) is not None:
            yield _with_parameters(text_of(body, part[start:]), variables)


def _declared(tokens: Sequence[Token]) -> Iterator[str]:
    if (start := find_phrase(tokens, "declare")) is not None:
        yield from (part[0].name for part in split_at(tokens[start + 1 : find_phrase(tokens, "begin")], ";"))


def _with_parameters(statement: str, variables: Sequence[str]) -> str:
    """Its variables become parameters, as the constants in pg_stat_statements are."""
    tokens, edits, number = (
        tokens_of(statement),
        list[tuple[int, int, str]](),
        max(parameter_numbers(statement), default=0),
    )
    words = ["", *(token.word for token in tokens), ""]
    for place, token in enumerate(tokens):
        is_qualified = "." in (words[place], words[place + 2]) or words[place] == "as"
        if token.is_name and token.name in variables and not is_qualified:
            edits.append((token.start, token.end, f"${number + len(edits) + 1}"))
    return spliced(statement, edits)


def _with_ctes(query: str, ctes: dict[str, str]) -> str:
    names = {token.name for token in tokens_of(query) if token.is_name}
    if not (used := ", ".join(f"{quoted(name)} AS ({text})" for name, text in ctes.items() if name in names)):
        return query
    first = tokens_of(query)[:2]
    if first[0].word != "with":
        return f"WITH {used} {query}"
    end = first[first[1].word == "recursive"].end
    return f"{query[:end]} {used},{query[end:]}"
