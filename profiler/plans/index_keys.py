"""Which kind of index, with which operator class, can test a condition."""

from dataclasses import dataclass
from functools import cached_property

from monitor.db.catalog import Table
from monitor.db.facts import find_extension
from monitor.db.guard.rules import Guard, Purpose
from monitor.db.reader import Reader
from monitor.errors import NotAllowed, QueryFailed
from monitor.sql.names import names_called
from monitor.sql.tokens import VALUE, has_phrase, words_of
from profiler.plans.conditions import Condition, Test, cast_of
from profiler.plans.explain import adopt

TRIGRAMS = "pg_trgm"
TEXT_TYPES = ("text", "character varying")
_COMPARISON_CASTS = ("numeric", "double precision", "bigint", "integer", "bpchar")
"""The server casts a column to these to match a value of the wrong type. The fix is in the query, not an index."""
_CAST_TO_TEXT_IMMUTABLY = ("character", "citext", "smallint", "integer", "bigint", "numeric", "uuid", "jsonb", "json")
_TAKE_THE_SEARCHED_VALUE = ("similarity", "word_similarity", "strpos", "position", "levenshtein", "ts_rank")
"""An index on a call of one would serve that value alone."""
_KEY_TESTS = ("?", "?|", "?&")
_JSON_TESTS = ("@>", "@> ANY", "@?", "@@")
_OVERLAPS = ("@>", "<@", "&&")


@dataclass(frozen=True)
class Trigrams:
    """The extension pg_trgm, in one database."""

    quoted_schema: str
    """Where it is, or where it would go."""
    is_installed: bool
    is_available: bool


@dataclass(frozen=True)
class KeyUse:
    method: str
    spelled: str
    """As CREATE INDEX takes it."""


class KeyRules:
    def __init__(self, reader: Reader, table: Table, settings: dict[str, str] | None = None) -> None:
        """`settings` are those of the plan that the conditions come from. Without one, no expression is tried out."""
        self._reader, self.table, self._settings = reader, table, settings
        self._uses: dict[Condition, KeyUse | None] = {}

    @cached_property
    def trigrams(self) -> Trigrams:
        if installed := find_extension(self._reader, TRIGRAMS):
            return Trigrams(installed.quoted_schema, True, True)
        ((has_public, is_available),) = self._reader.run(
            "SELECT to_regnamespace('public') IS NOT NULL, %s IN (SELECT name FROM pg_available_extensions)",
            (TRIGRAMS,),
        )
        return Trigrams("public" if has_public else self.table.relation.quoted_schema, False, is_available)

    def use_of(self, condition: Condition) -> KeyUse | None:
        if condition not in self._uses:
            is_candidate = condition.test is not Test.OTHER and self._is_immutable(condition)
            self._uses[condition] = self._use_of(condition) if is_candidate else None
        return self._uses[condition]

    def _use_of(self, condition: Condition) -> KeyUse | None:
        key = condition.column or f"({condition.key})"
        if condition.test in (Test.EQUAL, Test.RANGE):
            # A number compared as text is the query's mistake: no index on the column would be used.
            is_cast = condition.column and condition.is_compared_as_text
            return (
                None if is_cast and self._type_of(condition) not in (*TEXT_TYPES, "character") else KeyUse("btree", key)
            )
        type = self._type_of(condition)
        if condition.test is Test.CONTAINS:
            return _containment(key, type, condition.operator)
        if condition.is_compared_as_text and type in _CAST_TO_TEXT_IMMUTABLY:
            key, type = f"(({key})::text)", "text"
        if condition.test is Test.PREFIX and type == "character":
            return KeyUse("btree", f"{key} bpchar_pattern_ops")
        if type not in TEXT_TYPES:
            return None
        if condition.test is Test.PREFIX:
            return KeyUse("btree", f"{key} text_pattern_ops")
        method = "gist" if condition.operator == "<->" else "gin"
        return KeyUse(method, f"{key} {self.trigrams.quoted_schema}.{method}_trgm_ops")

    def _type_of(self, condition: Condition) -> str:
        """Of its key, without a schema or a length."""
        if condition.column:
            type = self.table.columns[condition.column].type
        elif self._settings is None:
            type = "text"
        else:
            query = f"SELECT {condition.key} FROM {self.table.relation.name}"
            try:
                with self._reader.attempt(undo=True):
                    adopt(self._reader, self._settings)
                    Guard(Purpose.PLAN).require(self._reader, query)
                    ((_, type),) = self._reader.columns_of(query)
            except (NotAllowed, QueryFailed):
                return ""
        return type if type.endswith("[]") else type.rpartition(".")[2].partition("(")[0]

    def _is_immutable(self, condition: Condition) -> bool:
        types = {self.table.columns[name].type for name in condition.columns if name in self.table.columns}
        if not types or condition.column:  # With no type, it is a system column.
            return bool(types)
        key, called = condition.key, names_called(condition.key)
        if cast := cast_of(key):
            is_date_from_text = cast[1].startswith(("date", "time")) and not any("time" in type for type in types)
            if is_date_from_text or (cast[0] in condition.columns and cast[1] in _COMPARISON_CASTS):
                return False
        if "to_tsvector" in called and not has_phrase(key, f"to_tsvector ( {VALUE} :: regconfig"):
            return False
        if set(called) & set(_TAKE_THE_SEARCHED_VALUE) or "current_date" in words_of(key):
            return False
        # What is computed from a timestamptz depends on the session's time zone, so the server will not index it.
        is_zoned = (
            "timestamp with time zone" in types and not has_phrase(key, "at time zone") and called != ["coalesce"]
        )
        never_immutable = """SELECT FROM pg_proc WHERE proname = ANY (%s::name[])
                             GROUP BY proname HAVING NOT bool_or(provolatile = 'i')"""
        return not is_zoned and not self._reader.run(never_immutable, (called,))


def _containment(key: str, type: str, operator: str) -> KeyUse | None:
    if type == "jsonb" and operator in _JSON_TESTS:
        # It is smaller and faster than the default class, which only a test for a key needs.
        return KeyUse("gin", f"{key} jsonb_path_ops")
    if type.endswith("range") and operator in _OVERLAPS:
        return KeyUse("gist", key)
    operators = {"jsonb": _KEY_TESTS, "hstore": ("@>", *_KEY_TESTS), "tsvector": ("@@", "@@@")}
    return KeyUse("gin", key) if operator in (_OVERLAPS if type.endswith("[]") else operators.get(type, ())) else None
