"""Errors from privileges and row security."""

import re
from contextlib import suppress
from dataclasses import dataclass

from monitor.db.reader import Query
from monitor.sql.classification import command_of
from monitor.sql.names import Name, outline_of
from profiler.failures.explanation import BRIEF_LOCK, Explanation, Remedy, because, briefly
from profiler.failures.failure import Failure, NotFound


@dataclass(frozen=True)
class _Role:
    name: str
    has_some_columns: bool


_QUERY = Query("error_denied_roles", _Role)


def denied_table(failure: Failure) -> Explanation:
    table, command = failure.table, command_of(failure.statement).upper()
    if table not in failure.relations:
        return because(f"{table.qualified_name} is reached through a view or function, whose owner may lack the right")
    with suppress(NotFound):
        return _stray_partition(failure)
    needed = ["SELECT"]
    if outline_of(failure.statement).writes and table == failure.relations[0]:
        if command not in ("INSERT", "UPDATE", "DELETE"):
            raise NotFound
        needed = [command, *(["UPDATE"] if re.search(r"(?i)\bDO\s+UPDATE\b", failure.statement) else [])]
        needed += ["SELECT"] if re.search(r"(?i)\b(WHERE|RETURNING|CONFLICT)\b", failure.statement) else []
    elif command not in ("SELECT", "WITH", "INSERT", "UPDATE", "DELETE"):
        raise NotFound
    return _grant(failure, "TABLE", table.oid, table.qualified_name, *needed)


def denied_sequence(failure: Failure) -> Explanation:
    if re.search(r"(?i)\bsetval\b", failure.statement) or failure.table in failure.relations:
        raise NotFound
    return _grant(failure, "SEQUENCE", failure.table.oid, failure.table.qualified_name, "USAGE")


def denied_schema(failure: Failure) -> Explanation:
    name = failure.parts["name"]
    if not (found := failure.reader.run("SELECT oid::bigint FROM pg_namespace WHERE nspname = %s", (name,))):
        raise NotFound
    privilege = "CREATE" if re.match(r"(?i)\s*CREATE\s+(?!TEMP)", failure.statement) else "USAGE"
    return _grant(failure, "SCHEMA", found[0][0], failure.quoted(name), privilege)


def denied_function(failure: Failure) -> Explanation:
    if len(found := failure.functions(Name(None, failure.parts["name"]))) != 1:
        raise NotFound
    return _grant(failure, "ROUTINE", found[0].oid, found[0].signature, "EXECUTE")


def _grant(failure: Failure, kind: str, oid: int, name: str, *privileges: str) -> Explanation:
    """For the first privilege that is lacking. There is SQL only where one role fits."""
    roles = [failure.code.runs_as] if failure.code and failure.code.runs_as else [*failure.roles]
    for privilege in privileges:
        if not (lacking := failure.reader.rows(_QUERY, kind=kind, object=oid, privilege=privilege, roles=roles)):
            continue
        role = lacking[0].name
        if len(lacking) > 1:
            names = ", ".join(one.name for one in lacking[:5])
            return because(f"several roles lack {privilege} on {name} ({names}); %u in log_line_prefix would say which")
        if lacking[0].has_some_columns:
            title = f"ask the owner whether {role} may use the other columns, or leave them out of the statement"
            return because(f"{role} has {privilege} on only some columns of {name}", Remedy(title))
        guess = "" if failure.entry.role else " The log names no role, so check that this is the client's."
        remedy = Remedy(
            f"if the owner agrees that {role} may have it, grant {privilege} on {name}",
            f"it widens what {role} may do, and may have been withheld on purpose: ask the owner.{guess}",
            (f"GRANT {privilege} ON {kind} {name} TO {role}",),
        )
        return because(f"{role} has no {privilege} on {name}", remedy)
    raise NotFound


def _stray_partition(failure: Failure) -> Explanation:
    name, facts = failure.table.qualified_name, failure.facts
    if facts.parent_owner in (None, facts.owner) or facts.parent_owner not in failure.roles:
        raise NotFound
    owner, parent_owner = failure.quoted(facts.owner), failure.quoted(facts.parent_owner)
    remedy = Remedy(
        f"give {name} to {parent_owner}, and create partitions as that role",
        BRIEF_LOCK,
        briefly(f"ALTER TABLE {name} OWNER TO {parent_owner}"),
    )
    return because(f"the partition {name} belongs to {owner}, while its table belongs to {parent_owner}", remedy)


def not_owner(failure: Failure) -> Explanation:
    with suppress(NotFound):
        return _stray_partition(failure)
    return because(f"{failure.table.qualified_name} belongs to {failure.quoted(failure.facts.owner)}")


def refusing_policy(failure: Failure) -> Explanation:
    policies = f"the policies {', '.join(failure.facts.policies)}" if failure.facts.policies else "no policy at all"
    return because(f"{failure.table.qualified_name} has row security on, with {policies}")


def recursive_policy(failure: Failure) -> Explanation:
    if not (policies := failure.facts.querying_policies):
        raise NotFound
    return because(f"the subquery in {' or '.join(policies)} leads back to {failure.table.qualified_name}")
