"""Saves each finished episode, so that an interrupted run can resume."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from daemon.replay.episodes.episode import Episode
from daemon.replay.tasks.specs import Spec
from monitor.errors import UsageError

FILE = "unfinished.jsonl"


class _Line(BaseModel):
    key: str
    episodes: list[Episode] | None = None
    proposals: list[Spec] | None = None


class Checkpoint:
    def __init__(self, folder: Path, signature: str, *, resumes: bool = True) -> None:
        """Only a run with the same `signature` may resume from it."""
        self._path = folder / FILE
        self.episodes: dict[str, list[Episode]] = {}
        self.proposals: dict[str, list[Spec]] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("a+b")
        except OSError as error:
            raise UsageError(f"Cannot write to {folder} ({error.strerror}): name another folder with --out.") from None
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Which, unlike flock, no fork inherits.
        except OSError:
            raise UsageError(f"Another replay is writing to {folder}: wait for it, or give another --out.") from None
        self._file.seek(0)
        first, *lines = self._file.read().splitlines() or [b""]
        if resumes and any(lines) and first != signature.encode():
            raise UsageError(
                f"{folder} holds an unfinished run with other tasks or agents: "
                "repeat its command, give another --out, or drop it with --no-resume."
            )
        if not (resumes and any(lines)):
            self._file.truncate(0)
            self._write(signature)
            return
        for line in lines:
            with suppress(ValidationError):  # It was cut off, and is played again.
                self._take(_Line.model_validate_json(line))

    def keep(self, key: str, episodes: list[Episode] | None = None, proposals: list[Spec] | None = None) -> None:
        self._take(line := _Line(key=key, episodes=episodes, proposals=proposals))
        self._write(f"\n{line.model_dump_json()}")

    def _take(self, line: _Line) -> None:
        if line.episodes is not None:
            self.episodes[line.key] = line.episodes
        if line.proposals is not None:
            self.proposals[line.key] = line.proposals

    def _write(self, text: str) -> None:
        self._file.write(text.encode())
        self._file.flush()
        os.fsync(self._file.fileno())

    def finish(self) -> None:
        """Once the results are written."""
        self._path.unlink()

    def close(self) -> None:
        self._file.close()
