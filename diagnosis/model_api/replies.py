"""The form in which a reply is asked for, and what is read of the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field


class _Function(BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(BaseModel):
    id: str = ""
    type: str = "function"
    function: _Function


class _Message(BaseModel):
    content: str | None = None
    tool_calls: list[ToolCall] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    error: None = None
    """OpenRouter reports a failure during the reply with the status 200."""


class _Counts(BaseModel):
    prompt_tokens: int = Field(0, ge=0)
    completion_tokens: int = Field(0, ge=0)


class _Answer(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Counts | None = None


@dataclass(frozen=True)
class Completion:
    text: str
    is_cut_off: bool
    usage: tuple[int, int] | None
    tool_calls: Sequence[ToolCall] = ()

    @property
    def json_text(self) -> str:
        """Models like to think aloud first, or to wrap the object in prose or a code fence."""
        said = self.text.rpartition("</think>")[2]
        return said[said.find("{") : said.rfind("}") + 1]


def read_completion(body: str) -> Completion:
    answer = _Answer.model_validate_json(body)
    first, counts = answer.choices[0], answer.usage
    usage = (counts.prompt_tokens, counts.completion_tokens) if counts and counts.prompt_tokens else None
    return Completion(
        first.message.content or "", first.finish_reason == "length", usage, first.message.tool_calls or ()
    )


def reply_format(
    kind: str | None,
    name: str,
    shape: type[BaseModel],
    choices: Mapping[str, Sequence[object]],
) -> dict[str, Any]:
    if kind != "json_schema":
        return {"response_format": {"type": kind}} if kind else {}
    schema = shape.model_json_schema()
    # OpenAI's strict mode wants every field required, no other allowed, and no default.
    for part in (schema, *schema.get("$defs", {}).values()):
        part |= {"required": list(part["properties"]), "additionalProperties": False}
        for field, described in part["properties"].items():
            described.pop("default", None)
            if values := list(dict.fromkeys(choices.get(field, ()))):
                described.get("items", described)["enum"] = values
    return {"response_format": {"type": kind, "json_schema": {"name": name, "strict": True, "schema": schema}}}
