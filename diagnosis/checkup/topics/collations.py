"""Collations whose library has changed since the indexes were sorted by them."""

from collections.abc import Iterator
from typing import NamedTuple

from diagnosis.checkup.findings import Finding, Harm, some_of
from diagnosis.checkup.survey import Survey
from diagnosis.fixes.fix import by_hand
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.reader import Query

MAX_LISTED = 200
"""With more indexes, one statement rebuilds all of the database's."""
_RECORDED_FROM = 150000
"""The version from which a database records that of its default collation."""
_SORTS_BY_BYTES = "SELECT current_setting('lc_collate') IN ('C', 'POSIX')"


class _Mismatch(NamedTuple):
    name: str
    oid: int
    recorded: str
    actual: str


class _Index(NamedTuple):
    name: str
    is_unique: bool
    is_exclusion: bool


_DEFAULT_QUERY = Query("checkup_database_collations", _Mismatch)
_NAMED_QUERY = Query("checkup_collations", _Mismatch)
_INDEXES_QUERY = Query("checkup_collated_indexes", _Index)


def find_mismatches(survey: Survey, database: str) -> Iterator[Finding]:
    with survey.read(database) as reader:
        found = [(one, "COLLATION") for one in reader.rows(_NAMED_QUERY)]
        if survey.facts.version_number >= _RECORDED_FROM:
            found += [(one, "DATABASE") for one in reader.rows(_DEFAULT_QUERY, database=database)]
        elif not reader.run(_SORTS_BY_BYTES)[0][0]:
            fix = "check the indexes on text with amcheck after each upgrade of the operating system."
            survey.note("PostgreSQL 14 does not record the version of a database's default collation", fix)
        for mismatch, sort in found:
            yield _finding(survey, database, mismatch, sort, reader.rows(_INDEXES_QUERY, collation=mismatch.oid))


def find_in_template(survey: Survey) -> Iterator[Finding]:
    if survey.facts.version_number < _RECORDED_FROM or "template1" in survey.target.databases():
        return
    with survey.read() as reader:
        mismatches = reader.rows(_DEFAULT_QUERY, database="template1")
    for mismatch in mismatches:
        refresh = "ALTER DATABASE template1 REFRESH COLLATION VERSION"
        cost = "none, unless you have added indexes on text to it: rebuild those first."
        yield Finding(
            "collation_mismatch",
            Artifact(ArtifactType.DATABASE, "template1"),
            "warning",
            Harm.SLOWNESS,
            "The library behind the collation of template1 has changed, so CREATE DATABASE fails.",
            (_versions(mismatch),),
            (by_hand("record the new version in template1", cost, "CREATE DATABASE works.", refresh),),
            database="template1",
        )


def _versions(mismatch: _Mismatch) -> str:
    return f"Version {mismatch.recorded} is on record, and the operating system now has {mismatch.actual}."


def _finding(survey: Survey, database: str, mismatch: _Mismatch, sort: str, indexes: list[_Index]) -> Finding:
    what = f"the collation {mismatch.name}" if sort == "COLLATION" else f"the collation of database {database}"
    refresh = f"ALTER {sort} {mismatch.name} REFRESH {'COLLATION ' if sort == 'DATABASE' else ''}VERSION"
    rebuilds = [f"REINDEX INDEX CONCURRENTLY {one.name}" for one in indexes if not one.is_exclusion]
    if len(rebuilds) > MAX_LISTED:
        rebuilds = [f"REINDEX DATABASE CONCURRENTLY {survey.databases[database].quoted_name}"]
    blocking = [f"REINDEX INDEX {one.name}" for one in indexes if one.is_exclusion]
    summary, evidence = f"The library behind {what} has changed. No index depends on it.", [_versions(mismatch)]
    fix = by_hand("record the new version", "none.", "the server stops warning of it.", refresh)
    if indexes:
        count = f"{len(indexes):,} {'index' if len(indexes) == 1 else 'indexes'}"
        summary = (
            f"The library behind {what} has changed, so {count} may be in the wrong order. Queries can then miss "
            "rows, and unique keys can repeat."
        )
        unique = units.counted(sum(one.is_unique for one in indexes), "unique one")
        evidence.append(f"Sorted by it, with {unique}: {some_of(one.name for one in indexes)}.")
        cost = "each rebuild reads its table twice. That of a unique index fails if duplicates have come in."
        cost += " That of an exclusion constraint blocks the table." if blocking else ""
        title = f"rebuild {count}, and only then record the new version"
        fix = by_hand(title, cost, "the indexes find every row.", *rebuilds, *blocking, refresh)
    return Finding(
        "collation_mismatch",
        Artifact(ArtifactType.DATABASE, database),
        "critical" if indexes else "info",
        Harm.DATA_LOSS if indexes else Harm.WASTE,
        summary,
        tuple(evidence),
        (fix,),
        avoid="only refresh the version; that hides the warning, and repairs nothing." if indexes else None,
        variant=mismatch.name if sort == "COLLATION" else "",
        database=database,
    )
