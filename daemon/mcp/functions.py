"""A function that an agent can call, over MCP or through a model's tool calling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from monitor.errors import NotFound, UsageError

MAX_ECHO = 80


class Arguments(BaseModel, extra="ignore", coerce_numbers_to_str=True):
    pass


@dataclass(frozen=True)
class Function:
    name: str
    description: str
    takes: type[Arguments]
    run: Callable[[Any], str]
    """Raises PgmedicError with a message for the agent."""
    is_read_only: bool = True

    @property
    def schema(self) -> dict[str, Any]:
        """Omits titles, which waste tokens, and lengths: llama.cpp cannot build a grammar for large ones."""
        schema = self.takes.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
            part.pop("maxLength", None)
        return schema


def call(functions: Sequence[Function], name: str, arguments: Mapping[str, Any] | str) -> str:
    """`arguments` may be JSON."""
    if (function := next((one for one in functions if one.name == name), None)) is None:
        raise NotFound(f"There is no tool {name[:MAX_ECHO]}: call one that is listed.")
    shape = function.takes
    try:
        checked = (
            shape.model_validate_json(arguments) if isinstance(arguments, str) else shape.model_validate(arguments)
        )
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "the arguments"
        raise UsageError(f"{name} cannot take {field}: {first['msg']}.") from None
    return function.run(checked)
