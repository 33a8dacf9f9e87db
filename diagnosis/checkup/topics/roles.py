"""Roles with more rights than a login needs, passwords that expire, and ways for any role to gain rights."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from diagnosis.checkup.findings import DAY_SECONDS, Finding, Harm
from diagnosis.checkup.survey import LoginRole, Survey
from diagnosis.fixes.fix import by_hand
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.config import Severity
from monitor.db.reader import Query

POOL_SESSIONS = 3
"""A person has one or two sessions. More are an application's."""
NOTICE_DAYS, WARNING_DAYS, CRITICAL_DAYS = 30, 14, 2
RENEWAL_DAYS = 90
_PROVIDERS_ROLES = ("alloydbadmin", "supabase_admin", "cloud_admin")
"""Of servers whose manager is `other`. Those of the known providers are left out with all their objects."""


class _Schema(NamedTuple):
    name: str


class _Function(NamedTuple):
    name: str
    schema: str
    owner: str


_SCHEMAS_QUERY = Query("checkup_open_schemas", _Schema)
_FUNCTIONS_QUERY = Query("checkup_definer_functions", _Function)


def find_risky_roles(survey: Survey) -> Iterator[Finding]:
    logins = [role for role in survey.roles if role.bare_name not in _PROVIDERS_ROLES]
    superusers = [role for role in survey.roles if role.is_superuser]
    for role in logins:
        if role.is_superuser:
            # The first superuser cannot be demoted, and the only one that can log in must not be.
            yield from _superuser(role, is_needed=role.is_bootstrap or superusers == [role])
        elif role.risky_groups:
            yield _privileged(role)
        if role.expires_at is not None:
            yield from _expiring(role, role.expires_at, survey.now)


def _artifact(role: LoginRole) -> Artifact:
    return Artifact(ArtifactType.ROLE, role.name)


def _sessions(role: LoginRole) -> str:
    return f"It has {units.counted(role.sessions, 'session')} now."


def _superuser(role: LoginRole, *, is_needed: bool) -> Iterator[Finding]:
    is_application = role.sessions >= POOL_SESSIONS
    risk = "so its password, or one SQL injection, gives away every database and a shell on the host"
    expect = "a break-in reaches only that role's tables."
    if is_needed and is_application:
        summary = f"An application seems to connect as the superuser {role.name}, {risk}."
        fix = by_hand("give the application a role of its own", "grants, and a new DSN.", expect)
        yield Finding("risky_role", _artifact(role), "info", Harm.EXPOSURE, summary, (_sessions(role),), (fix,))
    elif not is_needed:
        fix = by_hand(
            f"grant {role.name} only what it needs, and take SUPERUSER away",
            "whatever it was not granted fails.",
            expect,
            f"ALTER ROLE {role.name} NOSUPERUSER",
            undo=(f"ALTER ROLE {role.name} SUPERUSER",),
        )
        summary = f"The role {role.name} can log in and is a superuser, {risk}."
        severity: Severity = "warning" if is_application else "info"
        yield Finding("risky_role", _artifact(role), severity, Harm.EXPOSURE, summary, (_sessions(role),), (fix,))


def _privileged(role: LoginRole) -> Finding:
    groups = ", ".join(role.risky_groups)
    can = f"has {' and '.join(role.host_rights)}, with which it can reach the host's files" if role.host_rights else ""
    return Finding(
        "risky_role",
        _artifact(role),
        "warning" if role.sessions >= POOL_SESSIONS else "info",
        Harm.EXPOSURE,
        f"The role {role.name} can log in, and {can or 'can become a superuser with SET ROLE'}.",
        (f"It is a member of {groups}.", _sessions(role)),
        (
            by_hand(
                f"take {role.name} out of {groups}, unless it is an administrator's",
                "it loses all else that it has from there, too.",
                "a break-in reaches only that role's tables.",
                f"REVOKE {groups} FROM {role.name}",
                undo=(f"GRANT {groups} TO {role.name}",),
            ),
        ),
    )


def _expiring(role: LoginRole, expires_at: float, now: float) -> Iterator[Finding]:
    days = (expires_at - now) / DAY_SECONDS
    # One that has expired and is not in use was meant to.
    if days > NOTICE_DAYS or (days <= 0 and not role.sessions):
        return
    ends = datetime.fromtimestamp(expires_at, UTC)
    renewed = datetime.fromtimestamp(max(now, expires_at) + RENEWAL_DAYS * DAY_SECONDS, UTC)
    yield Finding(
        "expiring_role",
        _artifact(role),
        "critical" if days <= CRITICAL_DAYS and role.sessions else "warning" if days <= WARNING_DAYS else "info",
        Harm.OUTAGE if role.sessions else Harm.SLOWNESS,
        f"The password of {role.name} {'expires' if days > 0 else 'expired'} at {ends:%Y-%m-%d %H:%M} UTC. From then "
        "on it opens no new connection.",
        (_sessions(role),),
        (
            by_hand(
                f"give {role.name} a new password if your policy asks for one, and a later date",
                "none.",
                "its clients can still connect.",
                f"ALTER ROLE {role.name} VALID UNTIL '{renewed:%Y-%m-%d} 00:00+00'",
                undo=(f"ALTER ROLE {role.name} VALID UNTIL '{ends:%Y-%m-%d %H:%M:%S}+00'",),
            ),
        ),
        due_at=expires_at,
    )


def find_open_doors(survey: Survey, database: str) -> Iterator[Finding]:
    with survey.read(database) as reader:
        schemas, functions = reader.rows(_SCHEMAS_QUERY), reader.rows(_FUNCTIONS_QUERY)
    for (schema,) in schemas:
        yield Finding(
            "open_schema",
            Artifact(ArtifactType.DATABASE, database),
            "info",
            Harm.EXPOSURE,
            f"Every role can create objects in the schema {schema}, and so plant a function that another role calls.",
            ("PUBLIC has CREATE on it. For the schema public, that was the default before PostgreSQL 15.",),
            (
                by_hand(
                    f"grant CREATE on {schema} to the roles that run migrations, and revoke it from PUBLIC",
                    "any other role can no longer create tables there.",
                    "only those roles can add objects.",
                    f"REVOKE CREATE ON SCHEMA {schema} FROM PUBLIC",
                    undo=(f"GRANT CREATE ON SCHEMA {schema} TO PUBLIC",),
                ),
            ),
            variant=schema,
            database=database,
        )
    for function in functions:
        yield Finding(
            "unsafe_function",
            Artifact(ArtifactType.FUNCTION, function.name, database),
            "warning",
            Harm.EXPOSURE,
            f"{function.name} runs as a superuser with its caller's search_path, so any role may be able to make it "
            "run that role's own code.",
            (f"It is SECURITY DEFINER, belongs to {function.owner}, sets no search_path, and PUBLIC may call it.",),
            (
                by_hand(
                    f"give {function.name} a search_path of its own",
                    "add every schema whose objects it names without one, or it fails.",
                    "its names mean the same for every caller.",
                    f"ALTER ROUTINE {function.name} SET search_path = {function.schema}, pg_temp",
                    undo=(f"ALTER ROUTINE {function.name} RESET search_path",),
                ),
            ),
        )
