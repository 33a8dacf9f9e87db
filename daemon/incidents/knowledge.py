"""The state folder's learned knowledge, experts and tool matcher, read again whenever a command has changed them."""

import logging
import threading
from pathlib import Path

from pydantic import ValidationError

from diagnosis.diagnose import Expertise
from diagnosis.knowledge.experts.roster import ROSTER
from diagnosis.knowledge.learning.library import FILE_NAME, Library
from diagnosis.knowledge.matching.matchers import FOLDER, Matcher, best_matcher
from monitor.errors import StoreError

log = logging.getLogger(__name__)

ROSTER_FILE = "experts.json"


class Knowledge:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir, self._turn = state_dir, threading.Lock()
        self._library: Library | None = None
        self._expertise: tuple[object, Expertise] | None = None
        self._matcher: tuple[object, Matcher] | None = None

    def expertise(self) -> Expertise:
        """A diagnosis goes on without what cannot be read."""
        with self._turn:
            try:
                return self._read()
            except (StoreError, OSError, ValidationError):
                fix = f"remove {FILE_NAME} and {ROSTER_FILE} from {self._state_dir}, and learn again"
                return Expertise(gap=f"What was learned from documents could not be read: {fix}.")

    def _read(self) -> Expertise:
        if self._library is None and (self._state_dir / FILE_NAME).exists():
            self._library = Library(self._state_dir)
        roster = self._state_dir / ROSTER_FILE
        version = (self._library and self._library.revision(), _changed_at(roster))
        if self._expertise is None or self._expertise[0] != version:
            experts = ROSTER.validate_json(roster.read_bytes()) if roster.exists() else ()
            self._expertise = version, Expertise(self._library.chunks() if self._library else (), experts)
        return self._expertise[1]

    def matcher(self) -> Matcher:
        version = _changed_at(self._state_dir / FOLDER)
        if self._matcher is None or self._matcher[0] != version:
            self._matcher = version, best_matcher(self._state_dir)
        return self._matcher[1]

    def close(self) -> None:
        if self._library:
            self._library.close()


def _changed_at(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
