"""Which incidents a mute or an expected window is about."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import BeforeValidator, field_validator

from daemon.silences.weekly_window import WeeklyWindow
from monitor.config import Section
from reports.causes import CauseRecord

Patterns = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class Selector(Section):
    """Shell patterns, in any case. All the keys that are given must match, each by any of its patterns."""

    target: Patterns = ()
    rule: Patterns = ()
    kind: Patterns = ()
    object: Patterns = ()
    role: Patterns = ()
    application: Patterns = ()
    reason: str = ""

    @field_validator("kind")
    @classmethod
    def _exist(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            from diagnosis.causes.findings import cause_kinds

            if not fits([kind.name for kind in cause_kinds()], (pattern,)):
                raise ValueError(f"there is no cause kind {pattern}; docs/causes.md lists them")
        return patterns

    def matches(self, target: str, rule: str | None, cause: CauseRecord | None) -> bool:
        owner = cause.owner if cause else None
        # A statement that several applications send is not one job's own.
        applications = owner.application.split(", ") if owner and owner.application else [""]
        return (
            fits([target], self.target)
            and fits([rule], self.rule)
            and fits([cause.kind] if cause else [], self.kind)
            and fits(_spellings(cause.object) if cause else [], self.object)
            and fits([owner.role] if owner else [], self.role)
            and all(fits([name], self.application) for name in applications)
        )

    @property
    def scope(self) -> str:
        given = {key: getattr(self, key) for key in Selector.model_fields if key != "reason"}
        return ", ".join(f"{key} {' or '.join(one)}" for key, one in given.items() if one) or "everything"


class Expected(Selector, WeeklyWindow):
    """An entry of [[expected]]: a job that is known to run at these times."""


def _spellings(artifact: str) -> list[str]:
    return [artifact, *spellings_of(artifact.partition(":")[2])]


def spellings_of(name: str) -> tuple[str, ...]:
    """As it is quoted, without its quotes, and without its schema."""
    plain = name.replace('"', "")
    return name, plain, plain.partition(".")[2]


def is_listed(names: Iterable[str], patterns: tuple[str, ...]) -> bool:
    """Case is ignored, since for a guard, protecting too much is the lesser mistake."""
    return any(
        name == pattern or fnmatchcase(name.casefold(), pattern.casefold()) for name in names for pattern in patterns
    )


def fits(names: Iterable[str | None], patterns: tuple[str, ...]) -> bool:
    return not patterns or is_listed(filter(None, names), patterns)
