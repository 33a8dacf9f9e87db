"""The diagnosis' sections of the configuration."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, HttpUrl

from monitor.config import Duration, Interval, Section

Part = Literal["knowledge", "tree", "experts", "offline"]
"""What a benchmark may leave out, to measure its worth."""


class SearchConfig(Section):
    max_tool_calls: Annotated[int, Field(ge=1)] = 120
    max_depth: Annotated[int, Field(ge=1)] = 8
    max_tool_time: Interval = 30
    debounce: Duration = 1
    """How long a new alert waits for its companions before it is diagnosed."""
    min_window: Duration = 5
    """With less than this on record, the service watches for the rest before it diagnoses."""
    without: tuple[Part, ...] = ()


class LlmConfig(Section):
    base_url: HttpUrl
    model: Annotated[str, Field(min_length=1)]
    api_key_file: Path | None = None
    timeout: Interval = 60
    max_time: Interval = 180
    max_daily_time: Interval = 3600
    max_tokens: Annotated[int, Field(ge=1)] = 50_000
    max_daily_tokens: Annotated[int, Field(ge=1)] = 1_000_000
    max_prompt_tokens: Annotated[int, Field(ge=500)] = 3000
    max_reply_tokens: Annotated[int, Field(ge=50)] = 1000
    judges: Annotated[int, Field(ge=1, le=9)] = 3
    tools_shown: Annotated[int, Field(ge=0)] = 5
