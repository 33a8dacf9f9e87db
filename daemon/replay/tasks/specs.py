"""A task as a line of JSON."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from monitor.errors import UsageError

MAX_FILE_BYTES, MAX_SQL_LENGTH = 16 * 2**20, 20_000


class Spec(BaseModel, extra="forbid", frozen=True, strict=True):
    task: str = Field(min_length=1, max_length=1000)
    seed: int | None = None
    """Added to the run's own."""
    sql: str | None = Field(None, min_length=1, max_length=MAX_SQL_LENGTH)
    repo: str | None = None
    commit: str | None = None
    setup: str | None = None


class BadField(UsageError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(problem)
        self.field = field


def read_specs(path: Path) -> Iterator[tuple[int, Spec]]:
    """Each with the number of its line."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UsageError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB: split it.")
        lines = [line.decode("utf-8-sig") for line in content.splitlines()]
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}): give --tasks a file of JSON Lines.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it again as UTF-8.") from None
    for number, line in enumerate(lines, 1):
        try:
            yield from [(number, Spec.model_validate_json(line))] if line.strip() else []
        except ValidationError as error:
            # A mistyped field also makes the right one missing, and the typo is the thing to fix.
            first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            if not first["loc"]:
                advice = 'put one object on each line, as in {"task": "NAME"}, with straight quotes'
                raise UsageError(f"Line {number} of {path} is not a JSON object: {advice}.") from None
            known = f"It is not known: use {', '.join(Spec.model_fields)}"
            problem = known if first["type"] == "extra_forbidden" else first["msg"]
            raise refusal(path, number, BadField(str(first["loc"][0])[:80], f"{problem}.")) from None


def refusal(path: Path, number: int, problem: BadField) -> UsageError:
    return UsageError(f'Line {number} of {path}, field "{problem.field}": {problem}')


def write_specs(specs: Sequence[Spec], path: Path) -> None:
    path.write_text("".join(f"{spec.model_dump_json(exclude_none=True)}\n" for spec in specs), encoding="utf-8")
