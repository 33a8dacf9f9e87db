"""Renders an incident's report. The first screen is for a phone at 3 a.m."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal

import jinja2

from monitor import units
from monitor.signals import Metric
from profiler.graph.artifact_graph import Edge
from profiler.sums.parts import Part
from profiler.workload.periods import iso
from reports.causes import CauseRecord, FixRecord
from reports.charts import as_text_lines, charts_of
from reports.escaping import Markdown, as_block, as_code, as_mermaid_label, as_sql_block, as_text
from reports.incident import Incident, SearchNode
from reports.timeline import onset_of, timeline_of

MAX_NAME_LENGTH = 200

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("reports"),
    undefined=jinja2.StrictUndefined,
    finalize=as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
# Each is read from the earlier step of the evidence to the later one.
_EDGE_WORDS: dict[str, str] = {
    Edge.MENTIONS: "leads to",
    Edge.READS: "uses",
    Edge.DERIVES_FROM: "traces back to",
    Edge.INDEXES: "has the index",
    Edge.CONSTRAINS: "is constrained by",
    Edge.BLOCKS: "is blocked by",
    Edge.HOLDS_BACK: "is held back by",
    Edge.GOVERNS: "depends on",
}
FORMATS: dict[str, Callable[..., str]] = {
    "latency": units.latency,
    "iso": iso,
    "duration": units.duration,
    "number": units.number,
    "percent": units.percent,
    "size": units.size,
    "counted": units.counted,
    "edge": lambda edge: _EDGE_WORDS.get(edge, str(edge)),
    "clock": lambda moment: f"{moment.astimezone(UTC):%H:%M:%S} UTC",
    "moment": lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
}
_TEMPLATES.filters |= {"block": as_block, "code": as_code, "sql": as_sql_block, **FORMATS}


def compile_templates() -> None:
    """Ahead of the first report, for a process that will be forked."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def title_of(incident: Incident) -> str:
    if title := incident.lifecycle.title:
        return title
    symptoms = incident.description.symptoms if incident.description else ()
    alerts = [alert.name for alert in incident.alerts] or [
        event.title or "" for event in incident.events if event.type == "alert"
    ]
    names = list(dict.fromkeys(name[:MAX_NAME_LENGTH] for name in alerts)) or [incident.target]
    subject = symptoms[0].summary if symptoms else names[0] if len(names) == 1 else f"{names[0]} and other alerts"
    if incident.status in ("queued", "diagnosing"):
        return f"{subject}: being diagnosed"
    if incident.status == "failed":
        return f"{subject}: the diagnosis failed"
    if incident.diagnosed_at is None and incident.alerts:
        return f"{subject}: not diagnosed"
    if not incident.could_see:
        return f"{incident.target} {'was not recorded then' if incident.review else 'cannot be seen'}"
    if incident.review and incident.review.total is None and not symptoms:
        return f"Prometheus' totals show no symptom on {incident.target}"
    if incident.status == "healthy" and incident.related:
        return f"{subject}: measured, and fine"
    if incident.status == "healthy":
        return f"No symptom found on {incident.target}"
    if not symptoms and not alerts and not incident.user_report:
        return f"No symptom found on {incident.target}, but not all of it could be measured"
    return f"{subject}: the cause was not found"


def render_report(incident: Incident, now: datetime | None = None) -> str:
    return render_part("report", incident, now)


def render_part(
    part: Literal["report", "first_screen", "details"],
    incident: Incident,
    now: datetime | None = None,
    *,
    is_for_page: bool = False,
) -> str:
    """A page has buttons for the commands, and draws the charts, the evidence, the notes and the tree for itself."""
    charts = charts_of(incident)
    began = onset_of(incident)
    ended = incident.resolved_at or now or datetime.now(UTC)
    levels = incident.description.levels if incident.description else {}

    def command(verb: str, cause: CauseRecord, fix: FixRecord) -> str | None:
        if incident.command is None or is_for_page:
            return None
        program, options = incident.command
        return f"{program} {verb} {incident.id} {cause.number} --fix {fix.id} {options}".strip()

    return _TEMPLATES.get_template(f"{part}.md.jinja").render(
        incident=incident,
        description=incident.description,
        title=title_of(incident),
        causes=incident.standing_causes,
        began=began,
        lasted=max(0, (ended - began).total_seconds()),
        connections=levels.get(Metric.CONNECTIONS),
        is_changed=any(fix.applied_at for fix in incident.fixes),
        command=command,
        tree=list(_indented(incident.search)),
        chart=list(as_text_lines(charts)) if charts else [],
        timeline=timeline_of(incident),
        diagram=_diagram,
        nested=_nested,
        is_for_page=is_for_page,
    )


def _diagram(cause: CauseRecord) -> Iterator[str]:
    yield "flowchart TD"
    for place, step in enumerate(cause.evidence_steps):
        edge = f'|"{as_mermaid_label(_EDGE_WORDS.get(step.edge, step.edge))}"|' if step.edge else ""
        yield f"""  {f"n{place - 1} -->{edge} " if place else ""}n{place}["{as_mermaid_label(step.artifact)}"]"""


def _nested(parts: Sequence[Part], depth: int = 0) -> Iterator[tuple[Markdown, Part]]:
    for part in parts:
        yield Markdown("  " * depth), part
        yield from _nested(part.parts, depth + 1)


def _indented(
    nodes: list[SearchNode], parent: int | None = None, depth: int = 0
) -> Iterator[tuple[Markdown, SearchNode]]:
    for node in nodes:
        if node.parent == parent:
            yield Markdown("  " * depth), node
            yield from _indented(nodes, node.id, depth + 1)
