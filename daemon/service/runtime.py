"""Everything that the holder of the state folder's lock has open."""

import threading
import time
from contextlib import suppress

from daemon.config import Config
from daemon.incidents.handler import IncidentHandler
from daemon.incidents.knowledge import Knowledge
from daemon.incidents.requests import Diagnose, Request, TakeUp
from daemon.incidents.routing import Router
from daemon.progress import Progress
from daemon.store.incidents import IncidentStore
from daemon.store.retention import prune
from monitor.alerting.rules import configured_rules
from monitor.collectors.base import Target
from monitor.collectors.checks import CheckCollector
from monitor.errors import StoreDamaged, StoreError, UsageError
from monitor.history.store import HistoryFile
from monitor.rollups.upkeep import keep_up
from monitor.watcher import Watcher
from profiler.baselines.forecasts.recorder import ForecastRecorder
from profiler.baselines.usual_plans import PlanRecorder
from profiler.data.monitors.collector import TableMonitor
from profiler.data.recorder import DataRecorder

ROLLUP_SECONDS = 5
"""In each turn, for a backlog."""
ROLLUP_REST_FACTOR = 3
"""Every target's roll-up falls due at the same time. With a rest after each, the collectors keep their pace."""


class Runtime:
    def __init__(self, config: Config, command: tuple[str, str] | None, stop: threading.Event) -> None:
        """`command` is how reports spell the program and its options."""
        self.config, self.stop = config, stop
        self.store = IncidentStore(config.state_dir, holds_lock=True)
        with suppress(StoreDamaged):  # It has then been set aside.
            self.store.file.verify()
        self.history = HistoryFile(config.state_dir / "history.db", config.history, holds_lock=True)
        self.knowledge = Knowledge(config.state_dir)
        watchers = {name: self._watcher(target) for name, target in config.fleet(self.history).items()}
        self.handlers = {
            section.name: IncidentHandler(section, config, self.store, watchers, self.knowledge, command, stop)
            for section in config.targets
        }
        self.router = Router([handler.watcher.target for handler in self.handlers.values()])
        self.store.queue.retry_interrupted()

    def _watcher(self, target: Target) -> Watcher:
        with suppress(StoreError):
            target.history.drop_future_samples()
        recorders = [PlanRecorder, ForecastRecorder, DataRecorder, CheckCollector, TableMonitor]
        return Watcher(target, configured_rules(self.config.rules), recorders)

    def trim(self, *, is_service: bool = True) -> None:
        """A command leaves the roll-ups to the service, since it should end soon."""
        if is_service:
            deadline = time.monotonic() + ROLLUP_SECONDS
            for handler in self.handlers.values():
                began = time.monotonic()
                keep_up(handler.watcher.target.history, time.time(), deadline)
                if len(self.handlers) > 1 and self.stop.wait(ROLLUP_REST_FACTOR * (time.monotonic() - began)):
                    return
        self.history.trim(time.time())
        prune(self.store, self.config.history, time.time(), is_service=is_service)

    def handler_of(self, target: str) -> IncidentHandler:
        """A target that was given as a DSN is named by its address."""
        for handler in self.handlers.values():
            if target in (handler.name, handler.address):
                return handler
        if not self.handlers:
            raise UsageError(f"No service is running here: give the --config, or --dsn and --admin-dsn, of {target}.")
        raise UsageError(
            f"{self.config.state_dir} is in use for {', '.join(self.handlers)}, not {target}: "
            "name that server with --config or --dsn, and give it a --state-dir of its own if a service is running."
        )

    def handle(self, request: Request, progress: Progress) -> str:
        """Does what a command asked, to the end. Returns the incident's id."""
        if isinstance(request, Diagnose):
            handler = self.handler_of(request.target)
            if request.past:
                return handler.diagnose_past(request, *request.past, progress)
            handler.recover(progress)
            return handler.diagnose_now(request, progress)
        if isinstance(request, TakeUp):
            return self.handler_of(request.target).findings.take_up(request.finding, request.fix_id, progress)
        incident = self.store.peek(request.incident_id)
        incident.cause(request.number)
        self.handler_of(incident.target).act(request.model_copy(update={"incident_id": incident.id}), progress)
        return incident.id

    def close(self) -> None:
        for handler in self.handlers.values():
            handler.watcher.close()
        with suppress(StoreError):
            self.history.retry_disk()
            self.trim(is_service=False)
        self.history.close()
        self.knowledge.close()
        self.store.close()
