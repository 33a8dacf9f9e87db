"""Keeps an application's code from running with a superuser's or the fixing role's rights.

SET ROLE would not do, since the code could reset it. So a fix runs such code only where PostgreSQL itself switches to
the relation's owner: in ANALYZE, VACUUM, index builds and REFRESH.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from daemon.remedy.admin import AdminSession
from monitor.db.guard.rules import Guard, Purpose
from monitor.errors import CannotSee, NotAllowed, Refused
from profiler.data.corrections.side_effects import application_code

_COMMAND_TAGS = [
    "ALTER INDEX", "ALTER TABLE", "CREATE INDEX", "CREATE STATISTICS", "CREATE TABLE", "CREATE TABLE AS", "CREATE VIEW",
    "DROP INDEX", "DROP STATISTICS", "DROP TABLE", "REFRESH MATERIALIZED VIEW", "REINDEX", "REVOKE",
]  # fmt: skip
"""The tags of every DDL command that a fix or its undo can run."""
_BY_HAND = "run the fix's SQL by hand, as the application's role"
_SWITCHES_IN_BUILDS_FROM = 140003
"""Before this, CREATE INDEX did some of its work as whoever gave the command."""


def _refusal(reason: object, whose: str = "the fixing role's") -> Refused:
    return Refused(f"It would run an application's code with {whose} rights ({reason}): {_BY_HAND}.")


def _lacks_rights_of(admin: AdminSession, author: int, role: int) -> bool:
    """Only a superuser has a superuser's rights: they are not inherited."""
    question = """SELECT NOT (a.rolsuper OR NOT r.rolsuper AND pg_has_role(a.oid, r.oid, 'USAGE'))
                  FROM pg_roles AS a, pg_roles AS r WHERE a.oid = %s::oid AND r.oid = %s::oid"""
    return bool(admin.reader.run(question, (author, role))[0][0])


def _privileged_owner(admin: AdminSession, relation: int) -> list[tuple[int, str]]:
    """The relation's owner, if that is a superuser or the fixing role."""
    return admin.reader.run(
        """SELECT r.oid::bigint, r.rolname::text FROM pg_class AS c JOIN pg_roles AS r ON r.oid = c.relowner
           WHERE c.oid = %s::oid AND (r.rolsuper OR r.rolname = session_user)""",
        (relation,),
    )


def require_safe_owner(admin: AdminSession, relation: int) -> None:
    """Running as the owner is no protection if the owner is a superuser or the fixing role."""
    for owner, name in _privileged_owner(admin, relation):
        for call in application_code(admin.reader, [relation]):
            if _lacks_rights_of(admin, call.author, owner):
                raise _refusal(call, f"{name}'s")


def require_no_event_trigger(admin: AdminSession) -> None:
    """An event trigger runs as the role that ran the command, and any role may own its function."""
    ((own,),) = admin.reader.run("SELECT oid::bigint FROM pg_roles WHERE rolname = session_user")
    for name, author in admin.reader.run(
        """SELECT quote_ident(e.evtname), p.proowner::bigint
           FROM pg_event_trigger AS e JOIN pg_proc AS p ON p.oid = e.evtfoid
           WHERE e.evtenabled <> 'D' AND e.evtevent IN ('ddl_command_start', 'ddl_command_end', 'sql_drop')
             AND NOT p.prosecdef AND coalesce(e.evttags && %s::text[], true)""",
        (_COMMAND_TAGS,),
    ):
        if _lacks_rights_of(admin, author, own):
            raise _refusal(f"the event trigger {name}")


def require_no_code_on_write(admin: AdminSession, table: int, reading: str) -> None:
    """`reading` is the query that finds the rows and their new values."""
    for call in application_code(admin.reader, [table]):
        raise _refusal(call)
    admin.reader.fixing_role = admin.facts.role
    try:
        Guard(Purpose.RUN).require(admin.reader, reading)
    except NotAllowed as failure:
        raise _refusal(str(failure).rstrip(".")) from None


def require_safe_expressions(admin: AdminSession, table: int, reading: str, search_path: str) -> None:
    """`reading` selects a new index's expressions. They are parsed as the fixing role, and run as the table's owner."""
    require_no_code_in_literals(admin, [reading])
    if _privileged_owner(admin, table) or admin.facts.version_number < _SWITCHES_IN_BUILDS_FROM:
        admin.reader.fixing_role = admin.facts.role
        try:
            with admin.reader.attempt(undo=True):
                admin.reader.set("search_path", search_path)
                Guard(Purpose.RUN).require(admin.reader, reading)
        except NotAllowed as failure:
            raise _refusal(str(failure).rstrip("."), "a superuser's or the fixing role's") from None


def require_no_code_in_literals(admin: AdminSession, definitions: Iterable[str]) -> None:
    """Creating a view reads its literals, and that runs the checks of a domain inside an array or a row."""
    types = admin.reader.run(
        """SELECT t.oid::bigint FROM pg_type AS t LEFT JOIN pg_type AS base ON base.oid = t.typbasetype
           WHERE t.oid >= 16384 AND NOT (t.typtype = 'd' AND base.oid < 16384)
             AND strpos(%s, '''::' || format_type(t.oid, NULL)) > 0""",
        ("\n".join(definitions),),
    )
    for call in application_code(admin.reader, [], [oid for (oid,) in types]):
        raise _refusal(call)


@contextmanager
def on_owners_path(admin: AdminSession, relation: int) -> Iterator[None]:
    """For one command that runs as the owner, whose functions may name things without their schema."""
    ((path,),) = admin.reader.run(
        """SELECT coalesce(
               (SELECT substr(setting, length('search_path=') + 1)
                FROM pg_db_role_setting AS s, unnest(s.setconfig) AS setting
                WHERE s.setrole IN (0, (SELECT relowner FROM pg_class WHERE oid = %s::oid))
                  AND s.setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
                  AND starts_with(setting, 'search_path=')
                ORDER BY s.setrole DESC, s.setdatabase DESC LIMIT 1),
               CASE WHEN EXISTS (
                   SELECT FROM pg_db_role_setting AS s JOIN pg_roles AS r ON r.oid = s.setrole,
                               unnest(s.setconfig) AS setting
                   WHERE r.rolname = session_user AND starts_with(setting, 'search_path='))
               THEN boot_val ELSE reset_val END)
           FROM pg_settings WHERE name = 'search_path'""",
        (relation,),
    )
    with on_path(admin, path):
        yield


@contextmanager
def on_path(admin: AdminSession, path: str) -> Iterator[None]:
    """None of our own queries may run inside: the application could shadow a function or an operator that they use."""
    admin.set(search_path=path)
    try:
        yield
    finally:
        with suppress(CannotSee):  # In a transaction that has failed, the rollback does it.
            admin.set(search_path="pg_catalog")
