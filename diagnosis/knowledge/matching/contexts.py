"""The texts that are matched. Training and diagnosis must write them alike."""

import re

from diagnosis.tools.registry import Tool
from profiler.description import Description

_NAME_OR_FIGURE = re.compile(r"\S*(?:\d|\w\.\w)\S*")


def context_of(description: Description, last: tuple[str, str] | None) -> str:
    """`last` is the id of the artifact that was just looked at, and what was seen. Names and numbers are removed."""
    signals = dict.fromkeys([*description.signals(), *(hint.metric for hint in description.hints)])
    seen = f"In a {last[0].partition(':')[0]}: {_NAME_OR_FIGURE.sub('', last[1])}" if last else "Nothing is seen yet."
    return " ".join(f"{seen} Signals: {', '.join(signals)}.".replace("_", " ").split())


def text_of(tool: Tool) -> str:
    return f"{tool.name.replace('_', ' ')} ({', '.join(tool.applies_to)}): {tool.usage}"
