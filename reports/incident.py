"""The incident as plain data: what is stored, served as JSON, and written up."""

from datetime import UTC, datetime
from typing import Literal, cast

from pydantic import BaseModel, Field, computed_field

from diagnosis.agent.opinion import LineSummary
from diagnosis.breakdown import Breakdown
from diagnosis.model_api.calls import Usage
from diagnosis.search.citations import Citation
from diagnosis.search.panel import Remark
from monitor.alerting.alerts import Alert
from monitor.config import SEVERITY_ORDER, Severity
from monitor.errors import NotFound, Refused, UsageError
from profiler.baselines.series import Series
from profiler.description import Description
from profiler.review import Review
from reports.causes import CauseRecord, FixRecord
from reports.events import Event, Lifecycle, Status

HandlingVerb = Literal["ack", "note", "close", "reopen"]
_DEEDS = {"ack": "Acknowledged", "note": "Noted", "close": "Closed", "reopen": "Reopened"}
MAX_NOTE_LENGTH = 10_000
SUSPECTED_BY_THE_MODEL = "The model suspects"


class SearchNode(BaseModel):
    id: int
    parent: int | None
    tool: str
    arguments: dict[str, str]
    read: list[str]
    expert: str
    reasoner: str
    source: str | None = None
    """The document that asked for it."""
    reason: str
    observation: str
    reflection: str
    visits: int
    wins: float
    pruned: bool


class ModelUse(BaseModel):
    """Over all the incident's diagnoses."""

    name: str
    usage: Usage = Usage()
    awaited_until: datetime | None = None
    """Set while the model is still at work. A crash leaves it behind, so it says when the wait ends."""
    lines: list[LineSummary] = []
    reviews: list[Remark] = []
    saw_rows: bool = False
    saw_free_text: bool = False
    """With either, its own words may quote what must not leave the host."""

    @property
    def is_awaited(self) -> bool:
        return self.awaited_until is not None and self.awaited_until > datetime.now(UTC)


class Handling(BaseModel):
    """What a person did about an incident."""

    verb: HandlingVerb
    by: str
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    text: str = ""

    @property
    def deed(self) -> str:
        return _DEEDS[self.verb]


class RelatedIncident(BaseModel):
    id: str
    title: str


class IncidentPart(RelatedIncident):
    """The same trouble, as a member of the cluster shows it. Its pids and its fix are those of that target."""

    target: str
    alerts: list[str]
    severity: Severity
    kind: str | None
    certainty: str | None
    summary: str | None
    fix: str | None
    """These four are of its first cause."""
    is_over: bool


class Incident(BaseModel):
    id: str
    target: str
    opened_at: datetime
    events: list[Event] = []
    alerts: list[Alert] = []
    alert_count: int = 0
    causes: list[CauseRecord] = []
    advice: list[str] = []
    inspected: list[str] = []
    blind_spots: list[str] = []
    search: list[SearchNode] = []
    experts: dict[str, str] = {}
    """Those that took part, each with its summary."""
    cross_reviews: list[Remark] = []
    citations: list[Citation] = []
    llm: ModelUse | None = None
    description: Description | None = None
    breakdown: Breakdown | None = None
    review: Review | None = None
    """For a past window, which was diagnosed from history."""
    user_report: str | None = None
    next_check: str | None = None
    notes: list[str] = []
    could_see: bool = True
    diagnosed_at: datetime | None = None
    diagnosis_seconds: float | None = None
    tokens: int = 0
    """As the model's endpoint counted them, over all its diagnoses."""
    related: list[RelatedIncident] = []
    """Other incidents whose causes its diagnosis also found."""
    parts: list[IncidentPart] = []
    part_of: str | None = None
    """The incident that is listed and notified in its place."""
    troubles: list[str] = []
    """Names for it that every member of its cluster would give."""
    command: tuple[str, str] | None = None
    """The program's name, and the options that reach this state folder. None when there is no fixing role."""
    muted: str | None = None
    """Why nobody is notified of it."""
    charts: list[Series] = []
    """Kept here, so that they outlive the history."""

    @property
    def lifecycle(self) -> Lifecycle:
        return Lifecycle.of(self.events)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        return self.lifecycle.status

    @computed_field  # type: ignore[prop-decorator]
    @property
    def resolved_at(self) -> datetime | None:
        return self.lifecycle.resolved_at

    @computed_field  # type: ignore[prop-decorator]
    @property
    def handling(self) -> list[Handling]:
        return [_handling(event) for event in self.events if event.type in _DEEDS]

    def add(self, *events: Event) -> None:
        """The only way to change its status, or to end or reject a cause."""
        self.events += events
        lifecycle = self.lifecycle
        for cause in self.causes:
            cause.ended_at = lifecycle.cause_ends.get(cause.number, lifecycle.ended_at)
            rejected = lifecycle.rejections.get(cause.number)
            cause.rejection = f"{rejected.text or 'no reason was given'} ({rejected.by})" if rejected else None

    @property
    def severity(self) -> Severity:
        described = [one.severity for one in (self.description, *self.parts) if one]
        return max([*described, *(alert.severity for alert in self.alerts)], key=SEVERITY_ORDER.index, default="info")

    @property
    def acknowledged(self) -> Handling | None:
        return _handling(event) if (event := self.lifecycle.acknowledged) else None

    @property
    def closed(self) -> Handling | None:
        return _handling(event) if (event := self.lifecycle.closed) else None

    @property
    def is_over(self) -> bool:
        return self.resolved_at is not None or self.status == "healthy"

    @property
    def is_still_going(self) -> bool:
        """Whether or not somebody has closed it."""
        return self.lifecycle.ended_at is None and (bool(self.firing) or any(cause.is_active for cause in self.causes))

    @property
    def firing(self) -> list[str]:
        """The names of its alerts that have not resolved."""
        return list(dict.fromkeys(alert.name for alert in self.alerts if alert.status == "firing"))

    def take(self, handling: Handling) -> None:
        """Saying the same thing twice, as a double click does, counts once."""
        if handling.verb == "note" and not handling.text.strip():
            raise UsageError("The note is empty: say something in it.")
        if len(handling.text) > MAX_NOTE_LENGTH:
            raise UsageError(f"The text is over {MAX_NOTE_LENGTH:,} characters long: shorten it, or give a link.")
        if handling.verb == "close" and self.is_being_fixed:
            raise Refused("A fix is under way: close the incident once that has been measured, or pause it first.")
        if any(one.model_copy(update={"at": handling.at}) == handling for one in self.handling[-1:]):
            return
        if handling.verb == "reopen" and not self.closed:
            raise Refused(f"Incident {self.id} was not closed by hand, so it cannot be reopened.")
        self.add(Event(at=handling.at, type=handling.verb, by=handling.by, text=handling.text or None))

    @property
    def offline_causes(self) -> list[CauseRecord]:
        return [cause for cause in self.causes if cause.found_by == "offline"]

    @property
    def standing_causes(self) -> list[CauseRecord]:
        """Those that nobody has rejected. One that ended while it was only suspected comes last."""
        standing = (cause for cause in self.causes if cause.rejection is None)
        return sorted(standing, key=lambda cause: cause.is_healed and cause.certainty == "suspected")

    @property
    def fixes(self) -> list[FixRecord]:
        return [fix for cause in self.causes for fix in cause.fixes]

    @property
    def is_being_fixed(self) -> bool:
        return any(fix.is_under_way for fix in self.fixes)

    def cause(self, number: int) -> CauseRecord:
        for cause in self.causes:
            if cause.number == number:
                return cause
        numbers = ", ".join(str(cause.number) for cause in self.causes)
        known = f"choose from {numbers}" if numbers else "none was found"
        raise NotFound(f"Incident {self.id} has no cause {number}: {known}.")


def _handling(event: Event) -> Handling:
    return Handling(verb=cast(HandlingVerb, event.type), by=event.by, at=event.at, text=event.text or "")
