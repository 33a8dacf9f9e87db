"""What is said about an error. It holds names from the catalog, and never a value from the log."""

from dataclasses import dataclass
from typing import Literal

from monitor.artifacts import Artifact

CLIENT_WORK = "work for the application's owner."
BRIEF_LOCK = "It locks the table for a moment; if it times out, run it again."


@dataclass(frozen=True)
class Remedy:
    title: str
    cost: str = CLIENT_WORK
    sql: tuple[str, ...] = ()


@dataclass(frozen=True)
class Explanation:
    chain: tuple[str, ...]
    """Short clauses, each the reason for the one before."""
    remedies: tuple[Remedy, ...] = ()
    culprit: Artifact | None = None
    """Where that is not what the error names."""
    blames_statement: bool = False
    replaces_meaning: bool = False
    """What the error usually means is not so here."""
    session_state: Literal["prepared statements", "settings"] | None = None
    """What is wrong with the session, and so neither with the statement nor with the server's settings."""
    is_guess: bool = False
    """It fits the facts, but so would other reasons."""


def because(reason: str, *remedies: Remedy) -> Explanation:
    return Explanation((reason,), remedies)


def briefly(*statements: str) -> tuple[str, ...]:
    """Without a lock_timeout, everybody would queue behind a statement that waits for its lock."""
    return "SET lock_timeout = '2s'", *statements, "RESET lock_timeout"
