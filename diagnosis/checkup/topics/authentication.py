"""Rules in pg_hba.conf that let somebody in too easily, and passwords that are stored too weakly."""

import ipaddress
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from diagnosis.checkup.findings import Finding, Harm, some_of
from diagnosis.checkup.setting_changes import origin_of, server_change
from diagnosis.checkup.survey import Survey
from diagnosis.fixes.fix import by_hand
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.config import is_loopback
from monitor.db.reader import Query

_Network = ipaddress.IPv4Network | ipaddress.IPv6Network
_ENCRYPTED = ("hostssl", "hostgssenc")


class _Rule(NamedTuple):
    line: int | None
    type: str | None
    databases: list[str] | None
    roles: list[str] | None
    address: str | None
    netmask: str | None
    method: str | None
    is_invalid: bool

    @property
    def network(self) -> _Network | None:
        with suppress(ValueError):
            bits = int(ipaddress.ip_address(self.netmask or "")).bit_count()
            return ipaddress.ip_network(f"{self.address}/{bits}", strict=False)
        return None

    @property
    def is_local(self) -> bool:
        is_this_host = self.network.is_loopback if self.network else self.address in ("samehost", "localhost")
        return self.type == "local" or is_this_host

    @property
    def text(self) -> str:
        names = (",".join(listed or ()) for listed in (self.databases, self.roles))
        return f"{self.type} {' '.join(names)} {self.network or self.address} {self.method}"

    def hides(self, later: "_Rule") -> bool:
        """The first rule that matches decides."""
        own, other = self.network, later.network
        has_addresses = self.address in ("all", later.address) and self.netmask in (None, later.netmask)
        if own and other and own.version == other.version:
            has_addresses = other.network_address in own and other.broadcast_address in own
        databases, roles = set(later.databases or ()), set(later.roles or ())
        return (
            self.type in ("host", later.type)
            and has_addresses
            and (
                databases <= set(self.databases or ()) or (self.databases == ["all"] and "replication" not in databases)
            )
            and (roles <= set(self.roles or ()) or self.roles == ["all"])
        )


class _Rights(NamedTuple):
    sees_passwords: bool
    sees_rules: bool
    has_rules_function: bool


class _Role(NamedTuple):
    name: str


_RIGHTS_QUERY = Query("checkup_rights", _Rights)
_MD5_QUERY = Query("checkup_md5_roles", _Role, is_shared=True)
_RULES_QUERY = Query("checkup_authentication", _Rule, is_shared=True)
_RULES_BY_FUNCTION = Query("checkup_authentication_by_function", _Rule, is_shared=True)


def find_md5_passwords(survey: Survey) -> Iterator[Finding]:
    risk = "which is quick to crack, and whoever has the hash can log in with it"
    if survey.values["password_encryption"] == "md5" and survey.settings["password_encryption"].is_the_servers:
        cost = "a driver that is too old for SCRAM cannot use a password that is set afterwards."
        fix = server_change(survey, "password_encryption", "scram-sha-256", cost, "new passwords use SCRAM.")
        subject, evidence = setting_artifact("password_encryption"), (origin_of(survey, "password_encryption"),)
        summary = f"New passwords are stored as MD5, {risk}."
        yield Finding("md5_password", subject, "warning", Harm.EXPOSURE, summary, evidence, (fix,))
    if not survey.rows(_RIGHTS_QUERY)[0].sees_passwords:
        way = "set each old password again." if survey.target.provider else "run the check-up once as a superuser."
        survey.miss("Whether any password is stored as MD5 is hidden", way)
        return
    for (name,) in survey.rows(_MD5_QUERY):
        title = f"set the password of {name} again with psql's \\password, while password_encryption is scram-sha-256"
        yield Finding(
            "md5_password",
            Artifact(ArtifactType.ROLE, name),
            "warning",
            Harm.EXPOSURE,
            f"The password of {name} is stored as MD5, {risk}.",
            ("Its hash in pg_authid begins with md5. PostgreSQL 18 has deprecated that.",),
            (by_hand(title, "a driver that is too old for SCRAM can no longer log in.", "it is stored with SCRAM."),),
        )


def find_weak_rules(survey: Survey) -> Iterator[Finding]:
    """Trust on a socket or on loopback is initdb's default, and is left alone."""
    if survey.target.provider:  # The file is the provider's.
        return
    (rights,) = survey.rows(_RIGHTS_QUERY)
    if not rights.sees_rules and not rights.has_rules_function:
        fix = f"have a superuser run role.sql, from `daemon init`, in database {survey.facts.database}."
        survey.miss("The rules of pg_hba.conf are hidden", fix)
        return
    rules = survey.rows(_RULES_QUERY if rights.sees_rules else _RULES_BY_FUNCTION)
    if invalid := [str(rule.line or "?") for rule in rules if rule.is_invalid]:
        yield _invalid(invalid)
    valid = [rule for rule in rules if not rule.is_invalid]
    listened = (one.strip(' "') for one in survey.values["listen_addresses"].split(","))
    is_reachable = not all(is_loopback(address) for address in listened if address)
    for place, rule in enumerate(valid):
        is_weak = rule.method == "trust" or (rule.method == "password" and rule.type not in _ENCRYPTED)
        if is_weak and not rule.is_local and not any(earlier.hides(rule) for earlier in valid[:place]):
            yield _weak(rule, is_reachable=is_reachable)


def _invalid(lines: list[str]) -> Finding:
    title = "correct those lines, and reload. A superuser sees what is wrong in the view pg_hba_file_rules"
    return Finding(
        "invalid_hba_rule",
        setting_artifact("hba_file"),
        "critical",
        Harm.OUTAGE,
        "pg_hba.conf has an error. A reload ignores the whole file, and after a restart the server does not come up.",
        (f"The error is in line {some_of(lines)}.",),
        (by_hand(title, "none.", "the file loads."),),
    )


def _weak(rule: _Rule, *, is_reachable: bool) -> Finding:
    source = "any address" if rule.address == "all" or (rule.network and not rule.network.prefixlen) else None
    source = source or str(rule.network or rule.address)
    who = "any role" if "all" in (rule.roles or ()) else ", ".join(rule.roles or ())
    evidence = [f"Line {rule.line}: {rule.text}"]
    evidence += [] if is_reachable else ["The server listens only on this host, so nobody can use that rule yet."]
    cost = "its clients need a password, and a driver that knows SCRAM."
    fix = by_hand(f"change {rule.method} to scram-sha-256 in line {rule.line}, and reload", cost, "that is closed.")
    finding = Finding(
        "weak_authentication",
        setting_artifact("hba_file"),
        "warning",
        Harm.EXPOSURE,
        f"pg_hba.conf has clients at {source} send their passwords as clear text, with no need for TLS.",
        tuple(evidence),
        (fix,),
        variant=rule.text,
    )
    if rule.method != "trust":
        return finding
    summary = f"pg_hba.conf lets anybody at {source} log in as {who} with no password."
    # A single host may be a pooler that has checked the password.
    is_open = is_reachable and not (rule.network and rule.network.num_addresses == 1)
    return replace(finding, severity="critical" if is_open else "warning", harm=Harm.DATA_LOSS, summary=summary)
