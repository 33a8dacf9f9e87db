"""Has a model summarise sections and extract their chunks. Queries come only from the document, never the model."""

import hashlib
from dataclasses import replace

from pydantic import BaseModel

from diagnosis.knowledge.chunks import Chunk
from diagnosis.knowledge.learning.extraction import ADVICE_CHARACTERS, CONTENT_CHARACTERS, MAX_ADVICE, Topic, steps_of
from diagnosis.knowledge.learning.library import Library
from diagnosis.knowledge.learning.sections import SUMMARY_CHARACTERS, Section, opening_of
from diagnosis.knowledge.learning.vocabulary import metrics_in
from diagnosis.model_api.endpoint import Endpoint, Question, Reply
from diagnosis.model_api.prompts import Prompts
from diagnosis.tools.registry import registered_tools
from monitor.signals import Metric
from monitor.sql.redaction import document_without_secrets

MAX_TOOLS = 3
_PROMPTS = Prompts("diagnosis.knowledge.learning")


class _Summary(BaseModel):
    summary: str


class _Extract(BaseModel):
    is_about_a_problem: bool
    name: str = ""
    content: str = ""
    metrics: list[str] = []
    tools: list[str] = []
    advice: list[str] = []


class ModelExtractor:
    def __init__(self, endpoint: Endpoint, library: Library) -> None:
        self._endpoint, self._library = endpoint, library

    def summary_of(self, section: Section) -> str:
        if len(section.text) <= SUMMARY_CHARACTERS:
            return opening_of(section)
        said = self._ask("summarise", _Summary, section=section, text=document_without_secrets(section.text)).summary
        return f"{section.title}. {said}"[:SUMMARY_CHARACTERS]

    def chunk_of(self, topic: Topic, similar: list[Topic], plain: Chunk | None) -> tuple[Chunk | None, list[str]]:
        """It adds to the `plain` one, which the structure gave. Also returns the metrics that we do not collect."""
        tools = {name: tool for name, tool in registered_tools().items() if not tool.takes_sql}
        found = self._ask("extract", _Extract, topic=topic, similar=similar, metrics=list(Metric), tools=tools)
        if not found.is_about_a_problem:
            return plain, []
        mapped = {name: [name] if name in tuple(Metric) else list(metrics_in(name)) for name in found.metrics}
        base = plain or Chunk(found.name[:100] or topic.section.title, "", (), tuple(topic.steps), topic.source)
        steps = (step for name in found.tools[:MAX_TOOLS] if name in tools for step in steps_of(name))
        chunk = replace(
            base,
            content=found.content[:CONTENT_CHARACTERS] or topic.content,
            metrics=tuple(dict.fromkeys([*base.metrics, *(one for names in mapped.values() for one in names)])),
            steps=tuple(dict.fromkeys([*base.steps, *steps])),
            # A report quotes advice as the document's, so the document must contain it.
            advice=base.advice or (_quoted(found.advice, topic.text) if topic.is_about_a_problem else ()),
        )
        return chunk if chunk.metrics else None, [name[:100] for name, ours in mapped.items() if not ours]

    def _ask(self, name: str, shape: type[Reply], **values: object) -> Reply:
        """Each answer is cached at once, so that an interrupted run does not pay for it again."""
        config = self._endpoint.config
        system, prompt = _PROMPTS.fill(name, values, config.max_prompt_tokens)
        key = hashlib.sha256(f"{config.model}\n{system}\n{prompt}".encode()).hexdigest()
        if known := self._library.answer_to(key):
            return shape.model_validate_json(known)
        reply = self._endpoint.ask(Question(name, system, prompt, shape, {}, lambda reply: None))
        self._library.keep_answer(key, reply.model_dump_json())
        return reply


def _quoted(advice: list[str], text: str) -> tuple[str, ...]:
    written = " ".join(text.split())
    return tuple(one[:ADVICE_CHARACTERS] for one in advice if one.strip() and one in written)[:MAX_ADVICE]
