"""An incident's causes and their fixes, as plain data."""

import hashlib
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, computed_field

from diagnosis.exhibits import Exhibit, Harm
from diagnosis.fixes.fix import Action, Risk
from diagnosis.fixes.measures import Measure
from monitor.artifacts import Artifact, ArtifactType
from profiler.owners import Owner
from profiler.symptoms.detection import Symptom
from reports.events import IN_PLACE, Event

Outcome = Literal["proposed", "applying", "verified", "unchanged", "undone", "unmeasurable", "refused", "failed"]


class FixRecord(BaseModel):
    id: str
    statements: list[str]
    undo: list[str]
    risk: Risk
    outcome: Outcome = "proposed"
    title: str
    cost: str
    expect: str
    action: Action
    measure: Measure | None = None
    result: str | None = None
    """Why the outcome is what it is."""
    before: str | None = None
    after: str | None = None
    approved_by: str | None = None
    applied_at: datetime | None = None
    finished_at: datetime | None = None
    command: str | None = None
    """For a shell, where SQL will not do."""
    is_follow_up: bool = False
    held: str | None = None
    """Why it has not run automatically, though `apply` allows its risk."""
    was_unasked: bool = False
    """It ran automatically."""
    is_foreign: bool = False
    """Somebody else applied it. pgmedic measures it, and never undoes it."""
    was_in_vain: bool = False
    """The symptom was measured, and was no better."""
    side_effect: str | None = None
    """What else it made worse."""
    accepted_side_effect: str | None = None
    """What it made worse when it was first tried. Only a person may accept that."""
    system_id: str | None = None
    timeline: str | None = None
    """Both of the server on which it was offered."""
    failed_cleanups: int = 0
    must_reconnect: list[str] = []
    """The clients whose sessions began before it, and do not have it."""
    undoing: str | None = None
    """Why it is being undone, while that lasts."""
    is_undone_on_request: bool = False
    backend: tuple[int, float] | None = None
    """The pid and start of the session that last worked on it, which a crash may leave running."""

    @property
    def is_in_place(self) -> bool:
        return self.outcome in IN_PLACE

    @property
    def is_under_way(self) -> bool:
        return self.outcome == "applying" or self.undoing is not None

    @property
    def is_untried(self) -> bool:
        return self.outcome == "proposed" and self.risk != "manual" and self.accepted_side_effect is None

    @property
    def is_on_offer(self) -> bool:
        return self.outcome in ("proposed", "refused") or (self.outcome == "undone" and self.is_undone_on_request)

    def event(self, type: Literal["approval", "undo", "result"], cause: int, **fields: Any) -> Event:
        return Event(
            type=type, cause=cause, fix=self.id, title=self.title, is_follow_up=self.is_follow_up or None, **fields
        )

    def forget_run(self) -> None:
        self.result = self.before = self.after = self.applied_at = self.finished_at = None
        self.held = self.backend = self.undoing = self.side_effect = None
        self.was_in_vain = self.is_undone_on_request = False
        self.must_reconnect, self.failed_cleanups = [], 0

    def with_side_effect_accepted(self) -> "FixRecord":
        """The same fix as an offer of its own, so that nobody accepts the side effect unseen."""
        offer = self.model_copy(update={"outcome": "proposed", "approved_by": None, "was_unasked": False})
        offer.id = hashlib.sha256(f"{self.id} at its price".encode()).hexdigest()[: len(self.id)]
        offer.title, offer.cost = f"{self.title}, accepting its side effect", f"{self.side_effect}."
        offer.accepted_side_effect = self.side_effect
        offer.forget_run()
        return offer


class Precedent(BaseModel):
    """The last time that the same cause was found."""

    incident: str
    opened_at: datetime
    times: int
    fix: str | None
    outcome: Outcome | None
    rejection: str | None
    """From any of those times."""


class EvidenceStep(BaseModel):
    artifact: str
    edge: str | None
    """How the step before leads here."""
    seen: str


class CauseRecord(BaseModel):
    number: int
    kind: str
    object: str
    database: str | None
    summary: str
    certainty: Literal["confirmed", "suspected"]
    evidence: list[str]
    fix: FixRecord | None = None
    other_fixes: list[FixRecord] = []
    is_first_offer: bool = True
    headline: str
    avoid: str | None = None
    evidence_steps: list[EvidenceStep]
    culprit: Artifact
    measure: Measure | None = None
    symptoms: list[Symptom] = []
    """Those that it explains. It ends with them, and their alerts join its incident."""
    ended_at: datetime | None = None
    rejection: str | None = None
    """`Incident.add` derives both from the events."""
    owner: Owner | None = None
    """Of the query or session that is blamed, or else of the one nearest to the cause."""
    exhibits: list[Exhibit] = []
    explains: float | None = None
    """The share of its symptom that it accounts for. None where a share has no meaning."""
    chain: list[str] = []
    """From the symptom to the cause, each clause the reason for the one before."""
    changes: list[str] = []
    """What changed just before the onset, and bears on it."""
    effects: list[str] = []
    """Other problems that were found, and that follow from it."""
    harm: Harm | None = None
    precedent: Precedent | None = None
    is_superseded: bool = False
    """The latest diagnosis did not find it again."""
    found_by: Literal["offline", "llm"] = "offline"
    remedy: str | None = None
    """A model's, in its own words. It never runs."""
    agreement: str | None = None
    dispute: str | None = None
    """Both are a model's words on an offline cause."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def is_healed(self) -> bool:
        return self.ended_at is not None

    @property
    def title(self) -> str:
        return self.headline or f"Suspected: {self.object}"

    @property
    def signature(self) -> str:
        """The same when it recurs. A session comes back under another pid."""
        is_passing = self.culprit.type is ArtifactType.SESSION and self.owner
        who = f"{self.owner.application} {self.owner.role}" if is_passing and self.owner else self.object
        return f"{self.kind} {self.database} {who}"

    @property
    def is_active(self) -> bool:
        return not self.is_healed and self.rejection is None

    @property
    def fixes(self) -> list[FixRecord]:
        return [*([self.fix] if self.fix else []), *self.other_fixes]

    def offer(self, fix: FixRecord) -> None:
        """What was on offer moves to `other_fixes`."""
        others = [other for other in self.fixes if (other.id, other.outcome) != (fix.id, "proposed")]
        self.is_first_offer &= self.fix not in others
        self.fix, self.other_fixes = fix, others

    def record(self, fix: FixRecord) -> None:
        """Takes a fix's new state. After one that has failed, the next is offered."""
        fixes = self.fixes
        fixes[next(place for place, other in enumerate(fixes) if other.id == fix.id)] = fix
        self.fix, *self.other_fixes = fixes
        if (
            fix.outcome == "undone"
            and fix.side_effect
            and fix.with_side_effect_accepted().id not in {one.id for one in fixes}
        ):
            self.other_fixes.append(fix.with_side_effect_accepted())
        if fix.is_follow_up or fix.is_under_way:
            return
        if fix.outcome == "verified" and self.found_by == "llm":
            self.certainty = "confirmed"
        untried = [other for other in self.other_fixes if other.is_untried and not other.is_follow_up]
        if untried and fix is self.fix and (fix.was_in_vain or fix.side_effect or fix.outcome == "failed"):
            self.offer(untried[0])
        elif fix.was_in_vain:
            self.certainty = "suspected"
