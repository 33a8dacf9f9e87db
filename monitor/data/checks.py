"""Data checks. One fails when its query returns rows, as a dbt test does."""

import time
from dataclasses import dataclass
from typing import Literal

from monitor.artifacts import Artifact, ArtifactType
from monitor.data.reader import DataReader
from monitor.db.guard.references import query_references
from monitor.errors import BlindSpot, CannotSee, NotAllowed, QueryFailed
from monitor.sql.tokens import as_subquery

MAX_FAILING_ROWS = 100_000
MARKS = 200

Verdict = Literal["passed", "warned", "failed", "broken"]


@dataclass(frozen=True)
class Thresholds:
    """As dbt's: an aggregate over the failing rows, and the conditions on it that make a warning and a failure."""

    fail_calc: str = "count(*)"
    warn_if: str = "!= 0"
    error_if: str | None = "!= 0"
    """None for a check that only ever warns."""
    limit: int | None = MAX_FAILING_ROWS


@dataclass(frozen=True)
class Check:
    name: str
    database: str
    sql: str
    timeout: float
    every: float | None = None
    thresholds: Thresholds = Thresholds()

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType.CHECK, self.name, self.database)

    @property
    def query(self) -> str:
        return as_subquery(self.sql)


@dataclass(frozen=True)
class CheckResult:
    name: str
    database: str
    at: float
    """When it began."""
    seconds: float
    verdict: Verdict
    rows: int = 0
    digest: int = 0
    marks: tuple[int, ...] = ()
    """The lowest hashes of its rows, by which two results can be compared without their values."""
    problem: str = ""
    sqlstate: str = ""

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType.CHECK, self.name, self.database)

    @property
    def is_broken_by_data(self) -> bool:
        """By a value or a definition, and not by its rights, its time or its own grammar."""
        return self.sqlstate[:2] in ("21", "22") or self.sqlstate in ("42703", "42P01")

    def share_changed_in(self, other: "CheckResult") -> float:
        """Of this result's rows, those that the other lacks."""
        comparable = [mark for mark in self.marks if len(other.marks) < MARKS or mark <= other.marks[-1]]
        return len(set(comparable) - set(other.marks)) / max(1, len(set(comparable)))


def only_running(query: str) -> str:
    """A check that works out every value of a query and returns no row, so that it can only pass or break."""
    return f"SELECT 1 FROM ({as_subquery(query)}) AS run WHERE length(ROW(run.*)::text) < 0"


def run_check(reader: DataReader, check: Check, query: str | None = None) -> CheckResult:
    """`query` stands in for the check's own. Whatever goes wrong gives the verdict "broken"."""
    at, began, limits = time.time(), time.monotonic(), check.thresholds
    try:
        query_references(check.query)
        ((rows, digest, marks, warns, fails),) = reader.guarded(
            f"""WITH failing AS MATERIALIZED (
                    SELECT * FROM ({query or check.query}) AS q LIMIT {limits.limit or "ALL"}
                ), marked AS (SELECT hashtext(ROW(failing.*)::text) AS mark FROM failing)
                SELECT count(*), (SELECT sum(mark) FROM marked),
                       ARRAY(SELECT mark FROM marked ORDER BY 1 LIMIT {MARKS}),
                       {limits.fail_calc} {limits.warn_if}, {limits.fail_calc} {limits.error_if or "IS NULL AND false"}
                FROM failing""",
            check.timeout,
        )
    except CannotSee as failure:
        sqlstate = failure.sqlstate if isinstance(failure, QueryFailed) else ""
        problem = _problem_of(failure, check)
        return CheckResult(
            check.name, check.database, at, time.monotonic() - began, "broken", problem=problem, sqlstate=sqlstate
        )
    verdict: Verdict = "failed" if fails else "warned" if warns else "passed"
    return CheckResult(
        check.name, check.database, at, time.monotonic() - began, verdict, rows, int(digest or 0), tuple(marks)
    )


def _problem_of(failure: CannotSee, check: Check) -> str:
    reason, fix = str(failure).rstrip("."), "correct its SQL."
    if isinstance(failure, NotAllowed):
        fix = "rewrite it without that. docs/security.md says what a check may do."
    elif not isinstance(failure, QueryFailed):
        fix = f"let the role into database {check.database}."
    elif failure.sqlstate == "57014":
        reason, fix = f"it took over {check.timeout:g} s", "narrow it, or raise its timeout."
    elif failure.sqlstate == "55P03":
        reason, fix = "something that it reads is locked", "wait until the lock is released."
    elif "row-level security" in reason:
        fix = "give the role BYPASSRLS, without which it would see no rows and pass."
    elif failure.is_denied:
        fix = "grant the role pg_read_all_data, and EXECUTE on what the check calls."
    return str(BlindSpot(f"Check {check.name} could not run ({reason})", fix))
