"""Errors from foreign keys and checks."""

import re
from dataclasses import dataclass

from monitor.db.reader import Query
from monitor.sql.classification import command_of
from profiler.failures.explanation import Explanation, Remedy, because, briefly
from profiler.failures.failure import Failure, NotFound

_ACTIONS = {"a": "NO ACTION", "r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}


@dataclass(frozen=True)
class _Constraint:
    name: str
    table: str
    parent: str
    definition: str
    is_validated: bool
    is_partitioned: bool
    on_delete: str
    on_update: str
    is_newer: bool
    columns: list[str]
    other_actions: list[str]


_QUERY = Query("error_constraints", _Constraint)


def _constraint(failure: Failure) -> _Constraint:
    found = failure.reader.rows(_QUERY, name=failure.parts["name"], table=failure.parts["table"])
    used = {one.qualified_name for one in failure.relations}
    if len(found := [one for one in found if used & {one.table, one.parent}] or found) != 1:
        raise NotFound
    return found[0]


def referenced_row(failure: Failure) -> Explanation:
    key = _constraint(failure)
    refers = f"rows of {key.table} still refer to the row of {key.parent}"
    if command_of(failure.statement).upper() == "UPDATE":
        action = f"the foreign key {key.name} is ON UPDATE {_ACTIONS[key.on_update]}"
        return Explanation((refers, action), (Remedy(f"stop changing the key of rows in {key.parent}"),))
    action = f"the foreign key {key.name} is ON DELETE {_ACTIONS[key.on_delete]}"
    remedies = [Remedy(f"delete the rows of {key.table} first, in the same transaction, or skip rows that have any")]
    if cascading := key.other_actions.count("c"):
        action += f", while {cascading} of the {len(key.other_actions)} other keys to that table cascade"
    # A partitioned table takes no NOT VALID key before PostgreSQL 18.
    if 2 * cascading > len(key.other_actions) and not key.is_partitioned:
        remedies.insert(0, _cascade(key))
    return Explanation((refers, action), tuple(remedies))


def _cascade(key: _Constraint) -> Remedy:
    plain = re.sub(r" ON DELETE RESTRICT| NOT VALID$", "", key.definition)
    cascading = re.sub(r"( DEFERRABLE( INITIALLY DEFERRED)?)?$", r" ON DELETE CASCADE\g<0>", plain, count=1)
    swap = f"ALTER TABLE {key.table} DROP CONSTRAINT {key.name}, ADD CONSTRAINT {key.name} {cascading} NOT VALID"
    validate = [f"ALTER TABLE {key.table} VALIDATE CONSTRAINT {key.name}"] if key.is_validated else []
    return Remedy(
        f"if the owner agrees that rows of {key.table} are deleted with their parent, make {key.name} cascade",
        f"each delete from {key.parent} then deletes those rows for good, so ask the owner first. The key is replaced "
        "in one statement, which locks both tables for a moment, and is enforced throughout.",
        briefly(swap, *validate),
    )


def missing_parent(failure: Failure) -> Explanation:
    key = _constraint(failure)
    reason = f"{key.name} requires each ({', '.join(key.columns)}) of {key.table} to be in {key.parent}{_age(key)}"
    return because(reason, Remedy(f"commit the row of {key.parent} first, or find what deletes it too early"))


def failed_check(failure: Failure) -> Explanation:
    check = _constraint(failure)
    return because(f"{check.name} restricts ({', '.join(check.columns)}) of {check.table}{_age(check)}")


def _age(constraint: _Constraint) -> str:
    if not constraint.is_validated:
        return ", and was added NOT VALID, so rows from before it may break it too"
    return ", and was added after the table was made" if constraint.is_newer else ""
