"""The experts: the shipped ones, or those that were rebuilt for a state folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from diagnosis.knowledge.chunks import Chunk

SHIPPED = Path(__file__).with_name("roster.json")


@dataclass(frozen=True)
class Expert:
    name: str
    role: str
    task: str
    steps: tuple[str, ...]
    knowledge: tuple[str, ...]
    """The keys of its chunks."""
    tools: tuple[str, ...]
    example: str


ROSTER = TypeAdapter(tuple[Expert, ...])


@cache
def shipped_roster() -> tuple[Expert, ...]:
    return ROSTER.validate_json(SHIPPED.read_bytes())


def seated(roster: Sequence[Expert], chunks: Sequence[Chunk]) -> list[Expert]:
    """A chunk that is newer than the roster goes to the expert that shares most of its signals."""
    by_key = {chunk.key: chunk for chunk in chunks}
    own = {expert: [by_key[key] for key in expert.knowledge if key in by_key] for expert in roster}
    signals = {expert: {signal for chunk in known for signal in chunk.signals} for expert, known in own.items()}
    placed = {chunk.key for known in own.values() for chunk in known}
    for chunk in (chunk for chunk in chunks if chunk.key not in placed):
        own[max(roster, key=lambda expert: len(signals[expert] & set(chunk.signals)))].append(chunk)
    return [
        replace(
            expert,
            knowledge=tuple(chunk.key for chunk in known),
            tools=tuple(sorted({*expert.tools, *(step.tool for chunk in known for step in chunk.steps)})),
        )
        for expert, known in own.items()
    ]


def generalist(experts: Sequence[Expert]) -> Expert:
    """One expert with all their knowledge and tools."""
    return Expert(
        name="general",
        role="You know every part of PostgreSQL.",
        task="Find the root cause.",
        steps=(),
        knowledge=tuple(key for expert in experts for key in expert.knowledge),
        tools=tuple(sorted({tool for expert in experts for tool in expert.tools})),
        example=experts[0].example,
    )
