"""Each incident's report, as a file in the state folder."""

import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from monitor.errors import StoreError
from reports.incident import Incident
from reports.markdown import render_report


class ReportFiles:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "reports"

    def path(self, incident_id: str) -> Path:
        return self._folder / f"incident-{incident_id}.md"

    def highest_id(self) -> int:
        numbers = (file.stem.removeprefix("incident-") for file in self._folder.glob("incident-*.md"))
        return max(map(int, filter(str.isdecimal, numbers)), default=0)

    def save(self, incident: Incident) -> Path:
        path = self.path(incident.id)
        draft = path.with_suffix(f".{threading.get_native_id()}.draft")
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with open(draft, "w", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
                file.write(render_report(incident))
            return draft.replace(path)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise StoreError(f"Cannot write {path} ({error.strerror}): free some space in the state folder.") from None
