"""The diagnosis' sections of the configuration."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, HttpUrl

from monitor.config import Duration, Interval, Section


class SearchConfig(Section):
    max_tool_calls: Annotated[int, Field(ge=1)] = 120
    max_depth: Annotated[int, Field(ge=1)] = 8
    max_tool_time: Interval = 30
    debounce: Duration = 1
    """How long a new alert waits for its companions before it is diagnosed."""


class LlmConfig(Section):
    base_url: HttpUrl
    model: Annotated[str, Field(min_length=1)]
    api_key_file: Path | None = None
    timeout: Interval = 60
    max_time: Interval = 180
    judges: Annotated[int, Field(ge=1, le=9)] = 3
