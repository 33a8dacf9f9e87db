"""From findings to causes: no evidence, no claim, and the root alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from diagnosis.findings import CauseKind, Finding
from diagnosis.ledger import Ledger
from monitor.artifacts import Artifact


@dataclass(frozen=True)
class Cause:
    kind: str
    finding: Finding
    evidence: tuple[Artifact, ...]


def supported(kind: str, finding: Finding, ledger: Ledger) -> Cause | None:
    path = ledger.scene.graph.evidence_path(finding.via, finding.culprit, ledger.inspected())
    return Cause(kind, finding, tuple(path)) if path else None


def judge(kinds: Sequence[CauseKind], ledger: Ledger) -> list[Cause]:
    """Runs the test of each kind whose observations are there."""
    return [
        cause
        for kind in kinds
        if all(ledger.all(needed) for needed in kind.needs)
        for finding in kind.test(ledger)
        if (cause := supported(kind.name, finding, ledger))
    ]


def roots_of(causes: Sequence[Cause], kinds: Sequence[CauseKind]) -> list[Cause]:
    """Worst first, one for each kind and object, and none that another explains."""
    explains = {kind.name: kind.explains for kind in kinds}

    def is_explained(effect: Cause) -> bool:
        return any(
            root.finding.is_confirmed
            and effect.kind in explains.get(root.kind, ())
            and not {root.finding.via, *root.finding.victims}.isdisjoint(effect.evidence)
            for root in causes
        )

    merged: dict[tuple[str, Artifact], Cause] = {}
    for cause in sorted((cause for cause in causes if not is_explained(cause)), key=_rank):
        first = merged.setdefault((cause.kind, cause.finding.culprit), cause)
        if first is not cause:
            finding = replace(first.finding, impact=first.finding.impact + cause.finding.impact)
            merged[cause.kind, cause.finding.culprit] = replace(first, finding=finding)
    return sorted(merged.values(), key=_rank)


def _rank(cause: Cause) -> tuple[bool, float]:
    return not cause.finding.is_confirmed, -cause.finding.impact
