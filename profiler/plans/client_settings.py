"""The planner settings that an application changes with SET, which only pg_stat_statements shows."""

from typing import NamedTuple

from monitor.collectors.base import Target
from monitor.db.reader import Query
from monitor.errors import CannotSee
from monitor.sql.parser import Kind
from monitor.sql.tokens import tokens_of
from monitor.workload.statements import StatementLoad
from profiler.plans.explain import bears_on_plans


class _Statement(NamedTuple):
    text: str


_QUERY = Query("client_settings", _Statement)


def set_by_clients(target: Target, statement: StatementLoad) -> dict[str, str]:
    """By any session of the statement's role, at any time. From PostgreSQL 18 on, the values are not kept."""
    if (home := target.statements_home) is None:
        return {}
    try:
        with target.server.read(home.database) as reader:
            sent = reader.rows(_QUERY, schema=home.schema, role=statement.role, database=statement.artifact.database)
    except CannotSee:
        return {}
    settings = {}
    for (text,) in sent:
        match [token for token in tokens_of(text) if token.word not in ("local", "session", ";")]:
            case [_, name, _, value] if bears_on_plans(name.name) and value.kind is not Kind.PARAMETER:
                if value.word != "default":
                    settings[name.name] = value.text.strip("'")
    return settings
