"""From an error's message to the object that it names."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from psycopg import sql

from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import NamedRelation
from monitor.db.guard.rules import Guard, Purpose
from monitor.db.reader import Query, Reader
from monitor.errors import NotAllowed, QueryFailed
from monitor.logs.parse import LogEntry
from monitor.sql.names import Name, outline_of
from profiler.statements.named_objects import resolve

_SETTINGS = {
    "due to statement timeout": "statement_timeout",
    "due to lock timeout": "lock_timeout",
    "idle-in-transaction timeout": "idle_in_transaction_session_timeout",
    "idle-session timeout": "idle_session_timeout",
    "due to transaction timeout": "transaction_timeout",
    "read-only transaction": "default_transaction_read_only",
    "exceeds temp_file_limit": "temp_file_limit",
    "could not serialize access": "default_transaction_isolation",
    r'^relation "[^.]*" does not exist': "search_path",
}
_TYPES = {"v": ArtifactType.VIEW, "m": ArtifactType.VIEW, "S": ArtifactType.SEQUENCE, "i": ArtifactType.INDEX}

_CONSTRAINT = re.compile(r'violates \w+(?: key)? constraint "(.*?)"(?: on table|$)')
_COLUMN = re.compile(
    r'column "?(?:[^" ]+\.)?(.*?)"?(?: of relation "(.*?)")? (?:does not exist|violates not-null|is of type)'
)
_MISSING_RELATION = re.compile(r'^relation "(?:(.*?)\.)?(.*)" does not exist')
_FUNCTION = re.compile(r"^(?:function|procedure) (?:(.*?)\.)?(.*?)\(.*does not exist|denied for function ()(.*)")
_RELATION = re.compile(
    r'(?:denied for (?:table|view|materialized view|sequence) (.*)|(?:relation|table|sequence|view) "(.*?)")'
)
_INSIDE_FUNCTION = re.compile(r'^(?:PL/pgSQL function (.*?)\(|SQL function (".*?"))', re.MULTILINE)
_STALE_NAME = re.compile(r"(?:column|relation) .* does not exist|record .* has no field")
_DECODED_SLOT = re.compile(r'^slot "(\w+)", output plugin', re.MULTILINE)
_DEFAULT_PARTITION = re.compile('for default partition "(.*)" would')
_LOGIN = re.compile(r'authentication failed for user "(.*)"|role "(.*)" (?:is not permitted|does not exist)')


@dataclass(frozen=True)
class Named:
    artifact: Artifact
    lagging_sequence: Artifact | None = None
    """It feeds a unique key, with values that are already taken."""
    is_off_the_path: bool = False
    """The error says that it does not exist, and it does, in a schema that the client does not search."""


@dataclass(frozen=True)
class _Constraint:
    type: str
    table: str
    bare_table: str
    name: str
    column: str | None
    sequence: str | None


_CONSTRAINTS_QUERY = Query("constraints_named", _Constraint)


def setting_behind(message: str, tuned: Iterable[str]) -> str | None:
    names = {label.split()[0] for label in tuned}
    return next((name for words, name in _SETTINGS.items() if name in names and re.search(words, message)), None)


def function_in(reader: Reader, context: str) -> Name | None:
    """The innermost one in an error's CONTEXT."""
    if not (found := _INSIDE_FUNCTION.search(context)):
        return None
    *schema, name = reader.run("SELECT parse_ident(%s, false)", (found[1] or found[2],))[0][0]
    return Name(schema[-1] if schema else None, name)


def object_named(reader: Reader, database: str, entry: LogEntry) -> Named | None:
    """None where this database has nothing of the kind. A name from the log is never run, only looked up."""
    message, outline = entry.message, outline_of(entry.statement)
    used = resolve(reader, outline.relations)

    def spelled(type: ArtifactType, prefix: str | None, *names: str) -> Named:
        quoted = (reader.run("SELECT quote_ident(%s)", (name,))[0][0] for name in names)
        return Named(Artifact(type, ".".join([*filter(None, [prefix]), *quoted]), database))

    def relation(name: str | None) -> NamedRelation | None:
        own = [one for one in used if name in (None, one.name)]
        return next(iter(own or resolve(reader, (Name(None, name),) if name else ())), None)

    if found := _DECODED_SLOT.search(entry.context):
        return Named(Artifact(ArtifactType.SLOT, found[1]))
    if (found := _DEFAULT_PARTITION.search(message)) and (table := relation(found[1])):
        return _as_named(table, database)
    code = function_in(reader, entry.context)
    if code and _STALE_NAME.match(message):
        return spelled(ArtifactType.FUNCTION, None, code.schema or "public", code.name)
    if found := _CONSTRAINT.search(message):
        return _constraint(reader, database, found[1], message, used)
    if (found := _COLUMN.search(message)) and (table := relation(found[2])):
        return spelled(ArtifactType.COLUMN, table.qualified_name, found[1])
    if found := _MISSING_RELATION.match(message):
        moved = None if found[1] else relation(found[2])
        if moved:
            return replace(_as_named(moved, database), is_off_the_path=True)
        return spelled(ArtifactType.TABLE, None, found[1] or "public", found[2])
    if found := _FUNCTION.search(message):
        return spelled(ArtifactType.FUNCTION, None, found[1] or "public", found[2] or found[4])
    if (found := _RELATION.search(message)) and (table := relation(found[1] or found[2])):
        return _as_named(table, database)
    if found := _LOGIN.search(message):
        return Named(Artifact(ArtifactType.CLIENT, entry.application or found[1] or found[2]))
    if code:
        return spelled(ArtifactType.FUNCTION, None, code.schema or "public", code.name)
    return _as_named(used[0], database) if used else None


def _as_named(relation: NamedRelation, database: str) -> Named:
    return Named(Artifact(_TYPES.get(relation.kind, ArtifactType.TABLE), relation.qualified_name, database))


def _constraint(reader: Reader, database: str, name: str, message: str, used: list[NamedRelation]) -> Named | None:
    tables = {relation.qualified_name for relation in used}
    found = sorted(reader.rows(_CONSTRAINTS_QUERY, name=name), key=lambda one: one.table not in tables)
    if not found:
        return None
    constraint, sequence = found[0], None
    if constraint.sequence and message.startswith("duplicate key"):
        position = f"coalesce(pg_sequence_last_value({sql.quote(constraint.sequence)}::regclass), 0)"
        behind = f"SELECT {position} < (SELECT max({constraint.column}) FROM {constraint.table})"
        # A role that may not read the table can still name the constraint.
        with suppress(NotAllowed, QueryFailed), reader.attempt():
            Guard(Purpose.RUN).require(reader, behind)
            if reader.run(behind)[0][0]:
                sequence = Artifact(ArtifactType.SEQUENCE, constraint.sequence, database)
    return Named(Artifact(ArtifactType(constraint.type), constraint.name, database), sequence)
