"""Finds a document's topics, and makes a chunk of each by its structure and the metrics that it names."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.knowledge.learning.queries import queries_in, reads_the_catalog
from diagnosis.knowledge.learning.sections import Section, sentences_of
from diagnosis.knowledge.learning.vocabulary import metrics_in, named_signals
from diagnosis.knowledge.words import overlap, terms_of
from diagnosis.tools.registry import registered_tools
from monitor.artifacts import ArtifactType
from monitor.sql.redaction import document_without_secrets

MAX_QUERIES, MAX_ADVICE, MAX_METRICS = 4, 6, 5
CONTENT_CHARACTERS, ADVICE_CHARACTERS = 500, 300
MIN_MENTIONS = 3
"""For a metric that is named in neither the title nor the opening."""
MIN_SIMILARITY = 0.25
MAX_COMPARED = 400
"""Sections on either side."""

_SYMPTOM_PART = re.compile(r"(?i)(symptoms?|meaning|description|overview|summary|alerts?|when|triggers?|impact)\b")
_FIX_PART = re.compile(
    r"(?i)(mitigat|remed|resol|solution|fix|how to fix|actions?\b|what to do|recover(y)?$"
    r"|escalat|workaround|next steps)"
)
_OTHER_PART = re.compile(
    r"(?i)(diagnos|investigat|triage|checks?$|what to check|steps$|causes?$"
    r"|verif|notes?$|tip$|warning$|caution$|quer(y|ies)$)"
)
_HISTORY = re.compile(r"(?i)release( notes)?( [\d.]+)?$|change ?log$|changes$|index$")
_INSTRUCTION = re.compile(
    r"""(?ix) (?:(?:if|when|once|otherwise|then|first|finally)\b [^,]*,\s*)?
        (?:then\s+|always\s+|you\s+(?:should|must)\s+)?
        (?:restart|stop|kill|cancel|terminate|page|escalate|call|contact|ask|tell|notify|increase|raise|reduce|lower
           |decrease|scale|drop|disable|enable|pause|resume|rebuild|reindex|vacuum|analyze|run|rerun|retry|roll\ back
           |fail\ over|promote|add|remove|delete|free|move|switch|turn|set|consider|avoid|never|do\ not|don't)\s"""
)


@dataclass(frozen=True)
class Topic:
    """A section, with its generic subsections such as Symptoms, Diagnosis and Mitigation."""

    section: Section
    source: str

    @cached_property
    def parts(self) -> list[Section]:
        return list(_with_parts(self.section))

    @cached_property
    def text(self) -> str:
        return document_without_secrets("\n".join(f"{part.title}\n{part.text}" for part in self.parts))

    @cached_property
    def terms(self) -> set[str]:
        return set(terms_of(self.section.summary))

    @cached_property
    def signals(self) -> list[str]:
        own, mentions = self.section, metrics_in(self.text)
        lead = [*own.sentences[:1], *(part.text for part in self.parts[1:] if _SYMPTOM_PART.match(part.title))]
        often = [name for name, count in mentions.most_common() if count >= MIN_MENTIONS]
        metrics = list(dict.fromkeys([*metrics_in(own.title), *metrics_in(" ".join(lead)), *often]))
        return [
            *named_signals(own.title, self.text),
            *(metrics if len(metrics) <= MAX_METRICS else metrics_in(own.title)),
        ]

    @cached_property
    def is_about_a_problem(self) -> bool:
        """Judged by its headings. Advice from a page that only mentions a symptom can be harmful:
        a page on speed that mentions crashes says to turn fsync off."""
        above = self.section.parent.title if self.section.parent else ""
        has_a_runbooks_form = any(_FIX_PART.match(part.title) for part in self.parts[1:])
        return bool(
            signals_in_title(self.section.title)
            or named_signals(above, self.text)
            or metrics_in(above)
            or has_a_runbooks_form
        )

    @cached_property
    def steps(self) -> list[Step]:
        found = {}
        for part in self.parts:
            before = part.title
            for block in part.blocks:
                for query in (one for one in queries_in(block) if self.is_about_a_problem or reads_the_catalog(one)):
                    lead_in = before if block.is_code else block.text.partition(query)[0].strip("` \n") or before
                    sentence = _shortened(sentences_of(lead_in)[-1].rstrip(": "), ADVICE_CHARACTERS)
                    found[query] = Step("run_sql", ArtifactType.DATABASE, sentence, sql=query)
                before = before if block.is_code else block.text
        named = (name for name in registered_tools() if "_" in name and name in self.text)
        return [*list(found.values())[:MAX_QUERIES], *(step for name in named for step in steps_of(name))]

    @cached_property
    def advice(self) -> list[str]:
        found: list[str] = []
        for part in self.parts if self.is_about_a_problem else ():
            is_fix, awaits_code = part is not self.section and bool(_FIX_PART.match(part.title)), False
            for block in part.blocks:
                if any(queries_in(block)):
                    found, awaits_code = found[:-1] if awaits_code and block.is_code else found, False
                elif block.is_code and (awaits_code or is_fix):
                    found.append(f"{found.pop() if awaits_code else ''} {block.text}")
                    awaits_code = False
                elif not block.is_code:
                    said = [one for one in sentences_of(block.text) if is_fix or _INSTRUCTION.match(one)]
                    found += said
                    awaits_code = bool(said) and said[-1].endswith(":")
        return [_shortened(one, ADVICE_CHARACTERS) for one in found if not one.endswith(":")][:MAX_ADVICE]

    @property
    def content(self) -> str:
        """It goes into prompts, so it holds no query."""
        sentences = (one for part in self.parts if not _FIX_PART.match(part.title) for one in part.sentences[:3])
        plain = (one for one in sentences if not one.endswith(":") and not re.search(r"SELECT\s|`select\s", one))
        return _shortened(" ".join(plain), CONTENT_CHARACTERS)


def steps_of(tool: str) -> list[Step]:
    known = registered_tools()[tool]
    return [] if known.takes_sql else [Step(tool, type, known.usage) for type in known.applies_to]


def _shortened(text: str, length: int) -> str:
    return textwrap.shorten(document_without_secrets(text), length, placeholder="…")


def _is_part(section: Section) -> bool:
    is_generic = any(pattern.match(section.title) for pattern in (_SYMPTOM_PART, _FIX_PART, _OTHER_PART))
    return section.is_continuation or (is_generic and len(section.title.split()) <= 3 and not metrics_in(section.title))


def _with_parts(section: Section) -> Iterator[Section]:
    yield section
    for child in filter(_is_part, section.children):
        yield from _with_parts(child)


def _regrouped(section: Section) -> None:
    """Text and PDF often give a topic and its parts headings of one size."""
    kept: list[Section] = []
    for child in section.children:
        if kept and _is_part(child) and not _is_part(kept[-1]) and not any(map(_is_part, kept)):
            child.parent = kept[-1]
            kept[-1].children.append(child)
        else:
            kept.append(child)
    section.children = kept


def topics_of(root: Section, document: str) -> list[Topic]:
    topics: dict[str, Topic] = {}

    def visit(section: Section) -> None:
        if _HISTORY.match(section.title):
            return
        _regrouped(section)
        if section is root or not _is_part(section):
            source = document if section is root else f"{document}, {section.title}"
            topics.setdefault(source, topic := Topic(section, source))
            if topics[source] is not topic:
                topics[f"{source} ({len(topics)})"] = Topic(section, f"{source} ({len(topics)})")
        for child in section.children:
            visit(child)

    visit(root)
    return [topic for topic in topics.values() if any(part.blocks for part in topic.parts)]


def similar_to(place: int, topics: list[Topic]) -> list[Topic]:
    """By their summaries, the most similar first. A topic that this one refers to by name ranks highest."""
    topic = topics[place]

    def similarity(other: Topic) -> float:
        title = other.section.title.lower()
        is_named = len(title) > 5 and f"see {title}" in topic.text.lower().replace('"', "")
        return 1 if is_named else overlap(topic.terms, other.terms)

    near = (one for one in topics[max(0, place - MAX_COMPARED) : place + MAX_COMPARED] if one is not topic)
    scored = sorted(((similarity(other), other) for other in near), key=lambda pair: -pair[0])
    return [other for score, other in scored[:2] if score >= MIN_SIMILARITY]


def chunk_of(place: int, topics: list[Topic]) -> Chunk | None:
    """What a topic lacks, its symptom or its steps, is taken from the section above it or from a similar one."""
    topic = topics[place]
    signals, steps, advice = topic.signals, topic.steps, topic.advice
    if not signals and (steps or advice) and topic.section.parent:
        signals = signals_in_title(topic.section.parent.title)
    if not signals and steps:
        signals = next((other.signals for other in similar_to(place, topics) if other.is_about_a_problem), [])
    if topic.is_about_a_problem and not (steps or advice):
        steps, advice = next(((one.steps, one.advice) for one in similar_to(place, topics) if one.steps), ([], []))
    if not signals or not (steps or advice or (topic.is_about_a_problem and topic.content)):
        return None
    return Chunk(topic.section.title, topic.content, tuple(signals), tuple(steps), topic.source, tuple(advice))


def signals_in_title(title: str) -> list[str]:
    return [*named_signals(title, ""), *metrics_in(title)]
