"""Errors from objects that are missing, ambiguous or not ready."""

import re

from monitor.artifacts import setting_artifact
from monitor.collectors.settings import overrides_for
from monitor.db.catalog import relations_named
from monitor.sql.names import Name
from monitor.sql.tokens import tokens_of
from profiler.failures.explanation import Explanation, Remedy, because, briefly
from profiler.failures.failure import Failure, NotFound

_USABLE_SCHEMAS = """
    SELECT nspname FROM pg_namespace, pg_roles WHERE rolname = %s AND has_schema_privilege(rolname, nspname, 'USAGE')"""


def unpopulated(failure: Failure) -> Explanation:
    view = failure.table.qualified_name
    cost = "it runs the view's query once, and readers wait for that. CONCURRENTLY is refused the first time."
    remedy = Remedy(f"fill {view}", cost, briefly(f"REFRESH MATERIALIZED VIEW {view}"))
    return because(f"{view} has not been refreshed since", remedy)


def missing_relation(failure: Failure) -> Explanation:
    schema, _, name = failure.parts["name"].rpartition(".")
    if not (found := relations_named(failure.reader, {name})):
        return because("no schema of this database has one of that name")
    places = ", ".join(one.qualified_name for one in found[:3])
    if (code := failure.code) and not schema and len(found) == 1:
        whose = "autovacuum's, which has only pg_catalog" if failure.entry.autovacuum_work else "its caller's"
        sql = (f"ALTER FUNCTION {code.signature} SET search_path = {found[0].quoted_schema}, pg_temp",)
        cost = "its other names must be in that schema too, and a SQL function is no longer inlined."
        reason = f"it names {places} without the schema, and the search_path is {whose}"
        remedy = Remedy(f"give {code.signature} its own search_path, or write the schema in its body", cost, sql)
        return Explanation((reason,), (remedy,), replaces_meaning=True)
    if not schema and (path := _path_that_finds(failure, {one.schema for one in found})):
        title = "find the client that sets search_path, and have it use SET LOCAL or name the schema"
        reason = f"the session seems to have lost its usual search_path ({path}), which finds {places}"
        return Explanation((reason,), (Remedy(title),), replaces_meaning=True, session_state="settings", is_guess=True)
    title = "name the schema in the statement" + ("" if schema else ", or add it to the role's search_path")
    return because(f"it exists as {places}, where the statement does not look", Remedy(title))


def _path_that_finds(failure: Failure, schemas: set[str]) -> str | None:
    """The search_path that the senders get at login, if it has one of the schemas for each of them."""
    reader, path = failure.reader, None
    ((database, usual),) = reader.run(
        "SELECT current_database(), reset_val FROM pg_settings WHERE name = 'search_path'"
    )
    for role in failure.roles:
        path = overrides_for(reader, role, database).get("search_path", usual)
        names = {role if one.name == "$user" else one.name for one in tokens_of(path) if one.is_name}
        if not names & schemas & {name for (name,) in reader.run(_USABLE_SCHEMAS, (role,))}:
            return None
    return path


def lost_statement(failure: Failure) -> Explanation:
    return Explanation((), session_state="prepared statements")


def missing_column(failure: Failure) -> Explanation:
    if failure.entry.message.startswith("record"):  # NEW and OLD are rows of the client's table.
        if not (failure.code and failure.code.triggers and re.match('record "(new|old)"', failure.entry.message)):
            raise NotFound
        failure.statement = failure.entry.statement
    if len(failure.relations) != 1 and "table" not in failure.parts:
        raise NotFound
    newer = [one.name for one in failure.columns if one.is_newer and not one.is_dropped]
    facts = [f"has added, renamed or altered ({', '.join(newer[-5:])})"] if newer else []
    facts += ["has had a column dropped"] if any(one.is_dropped for one in failure.columns) else []
    if not facts:
        raise NotFound
    reason, code = f"{failure.table.qualified_name} {' and '.join(facts)}", failure.code
    if code and code.triggers:
        title = f"correct {code.signature}, or drop the trigger {code.triggers[0]} if a migration has left it behind"
        return because(reason, Remedy(title, "whatever else that trigger does stops if it is dropped: ask the owner."))
    return because(reason)


def silent_receiver(failure: Failure) -> Explanation:
    timeout = "wal_sender_timeout"
    return Explanation((f"{timeout} is {failure.setting(timeout)}",), culprit=setting_artifact(timeout))


def read_only_session(failure: Failure) -> Explanation:
    if failure.setting("in_hot_standby") == "on":
        raise NotFound
    title = (
        "find who makes sessions read-only: look at default_transaction_read_only, at the driver's options and, "
        "behind a pooler, at its other clients"
    )
    reason = "this server is the primary, so the session or its transaction is set to read only"
    return Explanation((reason,), (Remedy(title),), replaces_meaning=True, session_state="settings")


def overloads(failure: Failure) -> Explanation:
    if not (found := failure.functions(Name(None, failure.parts["name"].rpartition(".")[2]))):
        return because("no schema of this database has one of that name")
    names = (one.signature + (" with defaults" if one.has_defaults else "") for one in found[:5])
    return because(f"the database has {' and '.join(names)}")


def missing_label(failure: Failure) -> Explanation:
    name = failure.parts["name"].rpartition(".")[2].strip('"')
    listing = "SELECT enumtypid::regtype::text, count(*) FROM pg_enum JOIN pg_type AS t ON t.oid = enumtypid"
    if len(found := failure.reader.run(f"{listing} WHERE typname = %s GROUP BY 1", (name,))) != 1:
        raise NotFound
    title = f"if the owner says that the label in the server's log is right, run ALTER TYPE {found[0][0]} ADD VALUE"
    remedy = Remedy(title, "it is instant, but a label cannot be removed again.")
    return because(f"it is not among the {found[0][1]} labels of {found[0][0]}", remedy)
