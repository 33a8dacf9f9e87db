"""Decides whether a user's SQL may be evaluated.

READ ONLY is no boundary: a function can still drop a slot or reset statistics inside it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from monitor.connection import Query, Reader
from monitor.errors import NotAllowed
from monitor.redaction import without_literals

_NAME = re.compile(r'(?:"((?:[^"]|"")*+)"?|([^\W\d][\w$]*))(\s*\()?')
_SUBQUERY = re.compile(r"\b(?:select|table|subplan|initplan)\b", re.IGNORECASE)
_QUOTED_NAME = re.compile(r'"(?:[^"]|"")*"')
_QUERY_START = re.compile(r"[\s(]*(?:select|with|values|table)\b", re.IGNORECASE)
_WRITE = re.compile(
    r"\b(?:insert\s+into|delete\s+from|merge\s+into|update\s+\S+\s+set|for\s+(?:no\s+key\s+)?update|into)\b",
    re.IGNORECASE,
)
# Built in and not volatile, but they run a query or reach into the server.
_REACHING = re.compile(r"^pg_|^lo_|_to_xml|^ts_(stat|rewrite)$")
_HARMLESS = {
    "bernoulli", "clock_timestamp", "gen_random_uuid", "pg_column_size", "pg_input_is_valid", "pg_sleep", "pg_typeof",
    "random", "system", "timeofday", "uuid_generate_v4",
}  # fmt: skip
# What the statistics views and a runbook's queries call. They only read.
_MONITORING = re.compile(
    r"""pg_(stat_get_\w+|stat_statements|(total_relation|relation|table|indexes|database)_size|size_(pretty|bytes)
        |lock_status|blocking_pids|backend_pid|prepared_xact|postmaster_start_time|show_all_settings|is_in_recovery
        |current_wal_\w*lsn|last_wal_\w+_lsn|last_xact_replay_timestamp|wal_lsn_diff|get_replication_slots
        |get_(userbyid|indexdef|constraintdef|triggerdef)|table_is_visible|has_role|is_other_temp_schema
        |sequence_last_value|indexam_progress_phasename)""",
    re.VERBOSE,
)
# pg_read_all_data can read these. They hold password hashes, connection strings, or rows of every table.
_FORBIDDEN = {
    "pg_authid", "pg_largeobject", "pg_statistic", "pg_statistic_ext_data", "pg_subscription", "pg_user_mapping",
}  # fmt: skip


@dataclass(frozen=True)
class FunctionTraits:
    name: str
    is_built_in: bool
    may_be_volatile: bool
    may_be_immutable: bool
    may_run_sql: bool
    may_act_beyond_the_role: bool


_TRAITS_QUERY = Query("function_traits", FunctionTraits)


def names_called(expression: str) -> list[str]:
    """Words that look like calls and are none, such as ANY and COALESCE, are in no catalog and drop out there."""
    names = _NAME.findall(without_literals(expression))
    return sorted({quoted.replace('""', '"') or bare.lower() for quoted, bare, bracket in names if bracket})


def functions_in(reader: Reader, expression: str) -> list[FunctionTraits]:
    return reader.rows(_TRAITS_QUERY, names=names) if (names := names_called(expression)) else []


def may_evaluate(reader: Reader, expression: str) -> bool:
    """Only built-in functions that change nothing, and no subquery."""
    if _SUBQUERY.search(_QUOTED_NAME.sub("", without_literals(expression))):
        return False
    return all(
        function.is_built_in and not function.may_be_volatile and not _REACHING.search(function.name)
        for function in functions_in(reader, expression)
    )


def reaches_into_the_server(function: str) -> bool:
    """By its name alone."""
    is_harmless = function in _HARMLESS or _MONITORING.fullmatch(function)
    return not is_harmless and bool(_REACHING.search(function) or function in ("nextval", "setval", "set_config"))


def require_one_query(text: str) -> None:
    """Only to give a clear reason. The read-only transaction and the extended protocol are what stop the rest."""
    words = _QUOTED_NAME.sub("name", without_literals(text))
    if ";" in words:
        raise NotAllowed("it holds several statements")
    if not _QUERY_START.match(words) or _WRITE.search(words):
        raise NotAllowed("it is not a query that only reads")


def require_harmless(
    reader: Reader, query: str, allowed: set[str], *, trusts_own_functions: bool, may_join_roles: bool = False
) -> None:
    """The plan shows what views hide. The text comes first, since planning already runs some functions.

    `allowed` gathers the names that were let through, so that they need not be looked up again. `may_join_roles` is for
    a query of the system's own views alone, which read pg_authid for the names of roles.
    """
    _require_harmless_calls(reader, query, allowed, trusts_own_functions)
    (((plan,),),) = reader.run(f"EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) {query}")
    texts = list(_texts_in(plan))
    read = {text for key, text in texts if key == "Relation Name"} - ({"pg_authid"} if may_join_roles else set())
    if forbidden := read & _FORBIDDEN:
        raise NotAllowed(f"it reads {min(forbidden)}")
    _require_harmless_calls(reader, " ".join(text for _, text in texts if "(" in text), allowed, trusts_own_functions)


def _require_harmless_calls(reader: Reader, text: str, allowed: set[str], trusts_own_functions: bool) -> None:
    names = sorted(set(names_called(text)) - allowed)
    for function in reader.rows(_TRAITS_QUERY, names=names) if names else ():
        reaches = function.is_built_in and (function.may_be_volatile or _REACHING.search(function.name))
        is_harmless = function.name in _HARMLESS or (_MONITORING.fullmatch(function.name) and not function.may_run_sql)
        if not is_harmless and (reaches or function.may_act_beyond_the_role):
            raise NotAllowed(f"it calls {function.name}(), which may change or reveal more than table data")
        if function.may_run_sql and not trusts_own_functions:
            raise NotAllowed(f"it calls {function.name}(), which only an unprivileged role's own checks may do")
    allowed.update(names)


def _texts_in(plan: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(plan, str):
        yield key, plan
    elif isinstance(plan, dict):
        yield from (found for name, value in plan.items() for found in _texts_in(value, name))
    elif isinstance(plan, list):
        yield from (found for value in plan for found in _texts_in(value, key))
