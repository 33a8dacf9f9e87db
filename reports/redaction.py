"""An incident as it may leave the host: with names and measurements, and no literal, row value or password.

What people wrote, and who they are, goes along only with `free_text`.
"""

import re
from dataclasses import replace
from typing import Any

from diagnosis.agent.opinion import LEFT_OUT_OF_ITS_ANSWER
from monitor.alerting.alerts import OBJECT_LABELS, OWN_LABEL, Alert
from monitor.sql.redaction import (
    WITHHELD,
    masked_statement,
    shared_words,
    without_literals,
    without_quotations,
    words_without_values,
)
from monitor.sql.tokens import has_phrase
from profiler.owners import Owner
from reports.causes import CauseRecord
from reports.events import MODEL, PGMEDIC, Event
from reports.incident import SUSPECTED_BY_THE_MODEL, Incident

LEFT_OUT = "left out, since it comes from rows."
SOMEBODY = "somebody"
_NAMING_LABELS = ("alertname", OWN_LABEL, *OBJECT_LABELS)
_ABOUT_A_PERSON = re.compile(
    r"(?i)(?:^|_)(?:owner|assignee|author|contact|creator|reporter|requester|on_?call|person|customer|e?mail|phone|by)"
)
# Our own sentences that quote a person, each from where the name or the reason begins.
_QUOTING_A_PERSON = {
    r"(muted by ).*?( until \d{4}-\d\d-\d\d \d\d:\d\d UTC).*": rf"\1{SOMEBODY}\2",
    r"(expected until \d{4}-\d\d-\d\d \d\d:\d\d UTC).*": r"\1",
    r"(paused by ).*(, until somebody runs)": rf"\1{SOMEBODY}\2",
    r"((?:acknowledged|closed) by ).*?((?:, in incident \d+)?)\Z": rf"\1{SOMEBODY}\2",
    r"(undone by ).*": rf"\1{SOMEBODY}.",
    r"(rejected before).*": r"\1",
}
_WRITTEN_BY_PEOPLE = ("ack", "note", "close", "reopen", "rejection", "rejection_withdrawn")
_BY_THE_SETTING = re.compile(r'the setting apply = "\w+"')
_FOR_RUNNING = {"action", "measure"}
"""These hold whole statements, and only the service has a use for them."""


def redacted(incident: Incident, *, free_text: bool = False) -> Incident:
    shared = incident.model_copy(deep=True)
    shared.alerts = [_alert(alert, free_text) for alert in shared.alerts]
    shared.user_report = shared.user_report and shared_words(shared.user_report, free_text=free_text)
    if shared.description:
        shared.description = replace(shared.description, user_report=shared.user_report)
    for cause in shared.causes:
        _redact_cause(cause, free_text)
    _redact_models_words(shared, free_text)
    shared.events = [_event(event, free_text) for event in shared.events]
    if not free_text:
        _remove_people(shared)
    for node in shared.search:
        node.arguments = {key: without_literals(one) if key == "sql" else one for key, one in node.arguments.items()}
    shared.citations = [replace(citation, results=()) for citation in shared.citations]
    if shared.review:
        blockers = (replace(one, owner=one.owner and _owner(one.owner)) for one in shared.review.blockers)
        shared.review = replace(shared.review, blockers=tuple(blockers))
    masked = _masked(shared.model_dump(mode="json", exclude={"command"}))
    return Incident.model_validate(masked | {"command": shared.command})


def for_export(incident: Incident, *, free_text: bool = False) -> Incident:
    """Its reader has no use for our commands, which name files and servers."""
    return redacted(incident.model_copy(update={"command": None}), free_text=free_text)


def shared_json(shared: Incident) -> dict[str, Any]:
    of_a_cause = {"measure": True, "fix": _FOR_RUNNING, "other_fixes": {"__all__": _FOR_RUNNING}}
    left_out: dict[str, Any] = {"command": True, "causes": {"__all__": of_a_cause}}
    return shared.model_dump(mode="json", exclude=left_out)


def _event(event: Event, free_text: bool) -> Event:
    text = event.text and (
        shared_words(event.text, free_text=free_text) if event.type in _WRITTEN_BY_PEOPLE else event.text
    )
    if free_text:
        return event.model_copy(update={"text": text})
    is_automatic = event.by in (PGMEDIC, MODEL) or (event.type == "approval" and _BY_THE_SETTING.fullmatch(event.by))
    return event.model_copy(update={"text": _without_people(text), "by": event.by if is_automatic else SOMEBODY})


def _redact_models_words(incident: Incident, free_text: bool) -> None:
    """A model can repeat whatever it was shown, in a form that no pattern finds."""
    use = incident.llm

    def shared(words: str) -> str:
        # A dispute can come from the conversation about another incident, which may have been shown anything.
        if use is None or use.saw_rows:
            return words and WITHHELD
        return shared_words(words, free_text=free_text) if use.saw_free_text else words

    for cause in incident.causes:
        if cause.found_by == "llm":
            cause.summary = shared(cause.summary)
            cause.evidence_steps = [one.model_copy(update={"seen": shared(one.seen)}) for one in cause.evidence_steps]
        cause.remedy, cause.agreement, cause.dispute = (
            one and shared(one) for one in (cause.remedy, cause.agreement, cause.dispute)
        )
    incident.advice = [shared(one) if one.startswith(SUSPECTED_BY_THE_MODEL) else one for one in incident.advice]
    incident.notes = [shared(one) if one.startswith(LEFT_OUT_OF_ITS_ANSWER) else one for one in incident.notes]
    for node in (node for node in incident.search if node.reasoner == "llm"):
        node.reason, node.reflection, node.observation = map(shared, (node.reason, node.reflection, node.observation))
    if use:
        use.lines = [
            replace(one, explanation=shared(one.explanation), outcome=shared(one.outcome)) for one in use.lines
        ]
        use.reviews = [replace(one, text=shared(one.text)) for one in use.reviews]


def _remove_people(incident: Incident) -> None:
    incident.muted = _without_people(incident.muted)
    for fix in incident.fixes:
        fix.approved_by = fix.approved_by if fix.was_unasked else fix.approved_by and SOMEBODY
        fix.held, fix.result, fix.undoing = map(_without_people, (fix.held, fix.result, fix.undoing))


def _without_people(sentence: str | None) -> str | None:
    for pattern, replacement in _QUOTING_A_PERSON.items():
        sentence = sentence and re.sub(pattern, replacement, sentence, flags=re.DOTALL)
    return sentence


def _alert(alert: Alert, free_text: bool) -> Alert:
    """Our own alerts' annotations are a rule's summary and a figure."""
    labels = {name: _label(name, value, free_text) for name, value in alert.labels.items()}
    is_shared = free_text or alert.is_own
    annotations = {name: words_without_values(text) for name, text in alert.annotations.items() if is_shared}
    return alert.model_copy(update={"labels": labels, "annotations": annotations})


def _label(name: str, value: str, free_text: bool) -> str:
    if name in ("query", "sql", "statement"):
        return masked_statement(value)
    is_prose = re.search(r"[\s@]", value) or _ABOUT_A_PERSON.search(name)
    return shared_words(value, free_text=free_text) if is_prose and name not in _NAMING_LABELS else value


def _owner(owner: Owner) -> Owner:
    return replace(owner, tags=dict.fromkeys(owner.tags, "?"))


def _redact_cause(cause: CauseRecord, free_text: bool) -> None:
    cause.owner = cause.owner and _owner(cause.owner)
    cause.rejection = cause.rejection and shared_words(cause.rejection, free_text=free_text)
    if cause.precedent and cause.precedent.rejection:
        cause.precedent.rejection = shared_words(cause.precedent.rejection, free_text=free_text)
    if cause.harm:
        cause.harm, cause.exhibits = replace(cause.harm, since=LEFT_OUT, extent=LEFT_OUT), []
    for fix in cause.fixes:
        fix.statements, fix.undo = ([_statement(sql, cause) for sql in part] for part in (fix.statements, fix.undo))


def _statement(sql: str, cause: CauseRecord) -> str:
    """A pid or a setting's size is the point of a fix. A number beside rows may be one of their values."""
    is_about_rows = cause.harm or has_phrase(sql, "where", "values", "default", "check")
    return without_literals(sql) if is_about_rows and not has_phrase(sql, "pg_stat_activity") else sql


def _masked(value: Any) -> Any:
    """A last safeguard against whatever else a sentence may quote."""
    if isinstance(value, dict):
        return {key: one if key in _FOR_RUNNING else _masked(one) for key, one in value.items()}
    if isinstance(value, list):
        return [_masked(one) for one in value]
    return without_quotations(value) if isinstance(value, str) else value
