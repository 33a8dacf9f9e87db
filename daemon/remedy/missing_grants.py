"""Finds the privileges that the fixing role lacks, without changing anything."""

from collections.abc import Iterator

from daemon.remedy.admin import POOLER_ADVICE
from monitor.db.connection import APPLICATION_NAME, connect, is_pooled
from monitor.db.credentials import Login
from monitor.db.facts import ServerFacts, read_facts
from monitor.db.reader import Reader
from monitor.errors import BlindSpot

_OTHER_OWNERS = """
    SELECT DISTINCT c.relowner::regrole::text FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'm') AND n.nspname !~ '^pg_|^information_schema$'
      AND NOT pg_has_role(c.relowner, 'USAGE')
    ORDER BY 1 LIMIT 5"""


def gaps_of_fixing_role(login: Login, watched: ServerFacts, databases: list[str]) -> Iterator[BlindSpot]:
    with connect(login, None, APPLICATION_NAME) as connection:
        if is_pooled(connection):
            yield BlindSpot("No fix will run, since admin_dsn leads through a pooler", POOLER_ADVICE)
            return
        facts = read_facts(Reader(connection))
        ((may_signal,),) = Reader(connection).run("SELECT pg_has_role('pg_signal_backend', 'USAGE')")
    if not facts.is_same_server(watched):
        yield BlindSpot(
            "No fix will run, since admin_dsn leads to another server", "point it at the same server as dsn."
        )
        return
    if not may_signal:
        yield BlindSpot("No blocker can be cancelled", f"GRANT pg_signal_backend TO {facts.role};")
    for database in databases:
        if database in facts.closed_databases:
            yield BlindSpot(f"Nothing can be fixed in database {database}", f"grant {facts.role} CONNECT on it.")
            continue
        with connect(login, database, APPLICATION_NAME) as connection:
            owners = ", ".join(owner for (owner,) in Reader(connection).run(_OTHER_OWNERS))
        if owners:
            advice = f"GRANT {owners} TO {facts.role}; or, for a superuser's tables, run the reports' SQL by hand."
            yield BlindSpot(f"The tables of {owners} in database {database} cannot be fixed", advice)
