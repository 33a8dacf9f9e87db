"""TimescaleDB's background jobs."""

from collections.abc import Iterator
from typing import NamedTuple

from diagnosis.checkup.findings import Finding, Harm
from diagnosis.checkup.survey import Survey
from diagnosis.fixes.fix import by_hand
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.facts import Extension
from monitor.db.reader import Query

_CONSEQUENCES = {
    "policy_retention": ", so old chunks are not dropped, and the disk fills",
    "policy_compression": ", so chunks stay uncompressed, and the disk fills",
    "policy_refresh_continuous_aggregate": ", so its continuous aggregate falls behind",
}


class _Job(NamedTuple):
    id: int
    name: str
    procedure: str
    hypertable: str | None
    is_scheduled: bool
    failures: int
    succeeded_seconds_ago: float | None


_EXTENSION_QUERY = Query("extension", Extension)
_JOBS_QUERY = Query("checkup_failing_jobs", _Job)


def is_installed(survey: Survey, database: str) -> bool:
    """Its library must be loaded at the start, which gives the server its settings. So others get no query."""
    is_loaded = "timescaledb.max_background_workers" in survey.settings
    return is_loaded and bool(survey.rows(_EXTENSION_QUERY, database, name="timescaledb"))


def find_failing_jobs(survey: Survey, database: str) -> Iterator[Finding]:
    for job in survey.rows(_JOBS_QUERY, database) if is_installed(survey, database) else ():
        subject = Artifact(ArtifactType.DATABASE, database)
        ago = job.succeeded_seconds_ago
        success = "It has never succeeded." if ago is None else f"It last succeeded {units.duration(ago)} ago."
        fix = by_hand(
            f"read the errors of job {job.id} as its owner, and correct their cause",
            "none.",
            "its next run succeeds.",
            f"SELECT finish_time, err_message FROM timescaledb_information.job_errors WHERE job_id = {job.id} "
            "ORDER BY finish_time DESC LIMIT 5",
        )
        yield Finding(
            "failing_job",
            Artifact(ArtifactType.TABLE, job.hypertable, database) if job.hypertable else subject,
            "warning" if job.is_scheduled else "info",
            Harm.OUTAGE if job.procedure in _CONSEQUENCES else Harm.SLOWNESS,
            f"The last run of TimescaleDB's job {job.name} failed{_CONSEQUENCES.get(job.procedure, '')}.",
            (f"It runs {job.procedure}, and has failed {units.counted(job.failures, 'time')}. {success}",),
            (fix,),
            variant=str(job.id),
            database=database,
        )
