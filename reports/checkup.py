"""The check-up as plain data: what is stored, served as JSON, and written up."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

import jinja2
from pydantic import BaseModel

from monitor.config import SEVERITY_ORDER, Severity
from reports.causes import FixRecord
from reports.escaping import as_code, as_sql_block, as_text
from reports.markdown import FORMATS

LISTED_OF_A_KIND = 10
"""For each target. The rest are one line."""
DIGEST_LINES = 20

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("reports"),
    undefined=jinja2.StrictUndefined,
    finalize=as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"code": as_code, "sql": as_sql_block, **FORMATS}


class Dismissal(BaseModel):
    subject: str
    """A finding's id, or a kind."""
    by: str
    at: datetime
    reason: str
    severity: Severity
    """It holds up to this one."""


class FindingRecord(BaseModel):
    id: str
    target: str
    kind: str
    object: str
    database: str | None
    severity: Severity
    summary: str
    evidence: list[str] = []
    fix: FixRecord | None = None
    other_fixes: list[FixRecord] = []
    avoid: str | None = None
    due_at: datetime | None = None
    is_estimate: bool = False
    weight: float = 0
    """Orders the findings of one severity, by harm and by how soon."""
    first_seen_at: datetime
    dismissal: Dismissal | None = None
    """Also on one that is listed again, because it has become more severe."""
    more: int = 0
    """On the line that stands for the rest of a kind: how many those are. Its id is the kind."""

    @property
    def is_dismissed(self) -> bool:
        rank = SEVERITY_ORDER.index
        return self.dismissal is not None and rank(self.severity) <= rank(self.dismissal.severity)


class TargetCheckup(BaseModel):
    """How a target's last check-up went. The counts leave out what is dismissed."""

    name: str
    checked_at: datetime | None = None
    """None before the first one."""
    seconds: float | None = None
    critical: int = 0
    warning: int = 0
    info: int = 0
    dismissed: int = 0
    blind_spots: int = 0
    error: str | None = None
    """Why the check-up that was asked for could not run."""


class Checkup(BaseModel):
    findings: list[FindingRecord]
    blind_spots: list[str]
    dismissed: list[FindingRecord] | None = None
    """None unless they were asked for."""
    targets: list[TargetCheckup]

    @property
    def needs_attention(self) -> bool:
        return any(finding.severity != "info" for finding in self.findings)


def worst_first(findings: Sequence[FindingRecord]) -> list[FindingRecord]:
    return sorted(findings, key=lambda one: (-SEVERITY_ORDER.index(one.severity), -one.weight))


def shortened(
    findings: Sequence[FindingRecord], unexamined: Mapping[str, int], most: int | None
) -> list[FindingRecord]:
    """Of one target's findings, that many of each kind, and one line for the rest and for those not examined."""
    by_kind = defaultdict(list)
    for finding in worst_first(findings):
        by_kind[finding.kind].append(finding)
    listed: list[FindingRecord] = []
    for kind, own in by_kind.items():
        shown, beyond = own[:most], unexamined.get(kind, 0)
        rest, listed = own[len(shown) :], listed + shown
        if not rest and not beyond:
            continue
        next_worst, count = (rest or shown[-1:])[0], len(rest) + beyond
        evidence = [f"Ask for all findings to list {len(rest):,} of them."] if rest else []
        evidence += [f"{beyond:,} are examined only once worse ones are fixed."] if beyond else []
        listed.append(
            FindingRecord(
                id=kind,
                target=next_worst.target,
                kind=kind,
                object=f"kind:{kind}",
                database=None,
                severity=next_worst.severity,
                summary=f"There are {'about ' if beyond else ''}{count:,} more of the kind {kind}, none of them worse.",
                evidence=evidence,
                weight=next_worst.weight,
                first_seen_at=min(one.first_seen_at for one in own),
                more=count,
            )
        )
    return listed


def render_checkup(checkup: Checkup, command: tuple[str, str], can_fix: Mapping[str, bool]) -> str:
    """`command` is the program's name, and the options that reach this state folder. `can_fix` says of each
    configured target whether it has a fixing role."""
    program, options = command

    def approval(finding: FindingRecord, fix: FixRecord) -> str | None:
        if fix.risk == "manual" or not can_fix.get(finding.target):
            return None
        target = f" --target {shlex.quote(finding.target)}" if len(can_fix) > 1 else ""
        return f"{program} checkup --approve {finding.id} --fix {fix.id}{target} {options}".strip()

    dismissal = f"{program} checkup --dismiss ID --reason TEXT {options}".strip()
    return _TEMPLATES.get_template("checkup.md.jinja").render(checkup=checkup, approval=approval, dismissal=dismissal)


def render_digest(findings: Sequence[FindingRecord], standing: int) -> str:
    """It has summaries only, and so no SQL, no literal and nobody's name."""
    by_target = defaultdict(list)
    for finding in findings:
        by_target[finding.target].append(finding)
    lines = worst_first([one for own in by_target.values() for one in shortened(own, {}, 3)])
    return _TEMPLATES.get_template("digest.md.jinja").render(
        count=len(findings),
        targets=list(by_target),
        lines=lines[:DIGEST_LINES],
        left_out=sum(one.more or 1 for one in lines[DIGEST_LINES:]),
        standing=standing,
    )
