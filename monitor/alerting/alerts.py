"""Alerts, and the webhook body that Alertmanager, Grafana and our own rules all send."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from monitor.config import Severity
from monitor.decoding import decoded
from monitor.errors import TooLarge, UsageError

OWN_LABEL = "pgmedic_target"
OBJECT_LABELS = (
    "object", "datname", "schemaname", "relname", "indexrelname", "slot_name", "mountpoint", "queryid", "pid",
)  # fmt: skip
MAX_BODY_BYTES = 8 * 2**20
MAX_ALERTS, MAX_LABELS = 20_000, 500
MAX_LABEL_LENGTH, MAX_ANNOTATION_LENGTH = 16_384, 262_144
UNKNOWN_START = datetime(1970, 1, 1, tzinfo=UTC)

_SEVERITIES: dict[str, Severity] = {
    "crit": "critical", "critical": "critical", "error": "critical", "page": "critical", "info": "info", "none": "info",
}  # fmt: skip


class Alert(BaseModel, frozen=True):
    """An alert is the same alert when its fingerprint and start are. Its labels are untrusted text."""

    name: str
    status: Literal["firing", "resolved"] = "firing"
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    fingerprint: str
    starts_at: datetime
    ends_at: datetime | None = None

    @property
    def severity(self) -> Severity:
        return _SEVERITIES.get(self.labels.get("severity", "").lower(), "warning")

    @property
    def has_start(self) -> bool:
        return self.starts_at != UNKNOWN_START

    @property
    def is_own(self) -> bool:
        return OWN_LABEL in self.labels

    @property
    def topic(self) -> str:
        """The name and the object: an alert with the same topic is a repeat."""
        return json.dumps([self.name, *(self.labels.get(label) for label in OBJECT_LABELS)])


_Label = Annotated[str, Field(max_length=MAX_LABEL_LENGTH)]
_Annotation = Annotated[str, Field(max_length=MAX_ANNOTATION_LENGTH)]


class _SentAlert(BaseModel, coerce_numbers_to_str=True):
    status: Literal["firing", "resolved"] | None = None
    labels: Annotated[dict[_Label, _Label], Field(max_length=MAX_LABELS)]
    annotations: Annotated[dict[_Label, _Annotation | None], Field(max_length=MAX_LABELS)] | None = None
    fingerprint: _Label | None = None
    starts_at: AwareDatetime | None = Field(None, alias="startsAt")
    ends_at: AwareDatetime | None = Field(None, alias="endsAt")


class _SentBody(BaseModel):
    status: Literal["firing", "resolved"] = "firing"
    alerts: Annotated[list[_SentAlert], Field(max_length=MAX_ALERTS, fail_fast=True)]


def fingerprint_of(labels: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(labels, sort_keys=True).encode()).hexdigest()[:16]


def parse_body(body: bytes, source: object = "The alert body") -> list[Alert]:
    """An alert that gives no start gets UNKNOWN_START, so that its repeats can still be recognised."""
    try:
        sent = _SentBody.model_validate_json(decoded(body, source, "send Alertmanager's JSON, in UTF-8"))
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        place = ".".join(str(part)[:40] for part in first["loc"]) or "body"
        if first["type"].endswith("too_long"):
            unit = "characters" if first["type"] == "string_too_long" else "entries"
            fix = "shorten it" if len(first["loc"]) > 1 else "send fewer at once (Alertmanager's max_alerts)"
            raise TooLarge(
                f"In the alert body, {place} has over {first['ctx']['max_length']:,} {unit}: {fix}."
            ) from None
        if "recursion limit" in first["msg"]:
            raise UsageError("The alert body is nested over 200 deep: send Alertmanager's JSON.") from None
        raise UsageError(
            f"The alert body is malformed ({place}: {first['msg']}): send Alertmanager's JSON, "
            'such as {"alerts": [{"labels": {"alertname": "Slow"}}]}.'
        ) from None
    return [
        Alert(
            name=alert.labels.get("alertname") or "Unnamed",
            status=alert.status or sent.status,
            labels=alert.labels,
            annotations={name: text for name, text in (alert.annotations or {}).items() if text is not None},
            fingerprint=alert.fingerprint or fingerprint_of(alert.labels),
            starts_at=_real_time(alert.starts_at) or UNKNOWN_START,
            ends_at=_real_time(alert.ends_at),
        )
        for alert in sent.alerts
    ]


def _real_time(moment: datetime | None) -> datetime | None:
    # Go writes "no time" as the year 1.
    return moment.astimezone(UTC) if moment and 1970 < moment.year < 9999 else None


def build_body(alerts: list[Alert]) -> bytes:
    sent = [
        {
            "status": alert.status,
            "labels": alert.labels,
            "annotations": alert.annotations,
            "fingerprint": alert.fingerprint,
            "startsAt": alert.starts_at.isoformat(),
            "endsAt": alert.ends_at.isoformat() if alert.ends_at else "0001-01-01T00:00:00Z",
        }
        for alert in alerts
    ]
    status = "firing" if any(alert.status == "firing" for alert in alerts) else "resolved"
    return json.dumps({"version": "4", "receiver": "pgmedic", "status": status, "alerts": sent}).encode()
