"""Everything that the holder of the state folder's lock has open."""

import threading
import time
from contextlib import suppress

from daemon.caretaker import Caretaker
from daemon.config import Config, TargetSection
from daemon.knowledge import Knowledge
from daemon.progress import Progress
from daemon.requests import Diagnose, Request
from daemon.retention import prune
from daemon.routing import Router
from daemon.store import IncidentStore
from monitor.collectors.checks import CheckCollector
from monitor.errors import StoreDamaged, StoreError, UsageError
from monitor.history import HistoryFile
from monitor.rules import configured_rules
from monitor.watcher import Watcher
from profiler.pipeline.recorder import DataRecorder
from profiler.usual import PlanRecorder


class Runtime:
    def __init__(self, config: Config, command: tuple[str, str] | None, stop: threading.Event) -> None:
        """`command` is how reports spell the program and its options."""
        self.config, self.stop = config, stop
        self.store = IncidentStore(config.state_dir, holds_lock=True)
        with suppress(StoreDamaged):  # It has then been set aside.
            self.store.file.verify()
        self.history = HistoryFile(config.state_dir / "history.db", config.history, holds_lock=True)
        self.knowledge = Knowledge(config.state_dir)
        self.caretakers = {
            section.name: Caretaker(section, config, self.store, self._watcher(section), self.knowledge, command, stop)
            for section in config.targets
        }
        self.router = Router([caretaker.watcher.target for caretaker in self.caretakers.values()])
        self.store.requeue_interrupted()

    def _watcher(self, section: TargetSection) -> Watcher:
        target = self.config.watched(section, self.history.of(section.name))
        with suppress(StoreError):
            target.history.make_way()
        return Watcher(target, configured_rules(self.config.rules), [PlanRecorder, DataRecorder, CheckCollector])

    def trim(self, *, is_service: bool = True) -> None:
        self.history.trim(time.time())
        prune(self.store, self.config.history, time.time(), is_service=is_service)

    def caretaker_of(self, target: str) -> Caretaker:
        """A target that was given as a DSN is named by its address."""
        for caretaker in self.caretakers.values():
            if target in (caretaker.name, caretaker.address):
                return caretaker
        if not self.caretakers:
            raise UsageError(f"No service is running here: give the --config, or --dsn and --admin-dsn, of {target}.")
        raise UsageError(
            f"{self.config.state_dir} is in use for {', '.join(self.caretakers)}, not {target}: "
            "name that server with --config or --dsn, and give it a --state-dir of its own if a service is running."
        )

    def handle(self, request: Request, progress: Progress) -> str:
        """Does what a command asked, to the end. Returns the incident's id."""
        if isinstance(request, Diagnose):
            caretaker = self.caretaker_of(request.target)
            if request.past:
                return caretaker.diagnose_past(request, *request.past, progress)
            caretaker.recover(progress)
            return caretaker.diagnose_now(request, progress)
        incident = self.store.peek(request.incident_id)
        incident.cause(request.number)
        caretaker = self.caretaker_of(incident.target)
        if request.verb == "approve":
            caretaker.approve(request, progress)
        elif request.verb == "undo":
            caretaker.undo(request, progress)
        else:
            caretaker.reject(request, progress)
        return incident.id

    def close(self) -> None:
        for caretaker in self.caretakers.values():
            caretaker.watcher.close()
        with suppress(StoreError):
            self.history.try_the_disk()
            self.trim(is_service=False)
        self.history.close()
        self.knowledge.close()
        self.store.close()
