"""Keeps one service running for the life of the process: start, watchdog, reload and stop."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from daemon.config import Config, TargetSection
from daemon.notifications.destinations import destinations_of
from daemon.service.loops import Service
from daemon.service.runtime import Runtime
from daemon.service.systemd import Manager
from daemon.service.tokens import existing_tokens
from monitor.db.connection import Server
from monitor.errors import CannotSee, LoginRejected, PgmedicError, StoreError, UsageError
from webhook.server import listen

log = logging.getLogger(__name__)

TICK_SECONDS = 1
BEATS_PER_WATCHDOG = 4
ROOM_TO_START = 2**20


class Supervisor:
    def __init__(self, config: Config, load: Callable[[], Config], command: tuple[str, str]) -> None:
        self._config, self._load, self._command, self._manager = config, load, command, Manager()
        self._running = ExitStack()
        self._beat_at = 0.0
        self._wants_reload = False

    def ask_to_reload(self) -> None:
        """For a signal handler, so it takes no lock."""
        self._wants_reload = True

    def run(self) -> None:
        """Until KeyboardInterrupt. The socket outlasts a reload, so alerts wait in its queue meanwhile."""
        with listen(self._config.server) as self._listener:
            try:
                service, is_waiting = self._start(self._config, is_reload=False), False
                self._tell_ready(service)
                while not threading.Event().wait(TICK_SECONDS):
                    self._beat(service)
                    if self._wants_reload and not service.is_busy():
                        self._wants_reload = is_waiting = False
                        log.info("Reading the configuration again.")
                        service, refusal = self._reload(service)
                        self._tell_ready(service, refusal)
                    elif self._wants_reload and not is_waiting:
                        is_waiting = True
                        log.info("The configuration will be read again once the work in hand has ended.")
            finally:
                self._manager.tell(STOPPING=1)
                self._running.close()

    def _start(self, config: Config, *, is_reload: bool = True) -> Service:
        runtime = self._running.enter_context(closing(Runtime(config, self._command, threading.Event())))
        service = Service(runtime, self._running.enter_context(self._listener.dup()))
        self._running.callback(service.stop)
        service.start(is_reload=is_reload)
        self._config = config
        return service

    def _tell_ready(self, service: Service, refusal: PgmedicError | None = None) -> None:
        status = f"Watching {', '.join(target.name for target in self._config.targets)} on {service.url}"
        if refusal:
            log.error("%s", status := f"The old configuration stays in use. {refusal}")
        self._manager.tell(READY=1, STATUS=status)

    def _beat(self, service: Service) -> None:
        pause = self._manager.watchdog_seconds / BEATS_PER_WATCHDOG
        if pause and time.monotonic() - self._beat_at >= pause and service.is_alive():
            self._manager.tell(WATCHDOG=1)
            self._beat_at = time.monotonic()

    def _reload(self, service: Service) -> tuple[Service, PgmedicError | None]:
        """A configuration that cannot work never takes the place of one that does."""
        self._manager.tell(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
        try:
            config = self._checked()
        except PgmedicError as refusal:
            return service, refusal
        self._running.close()
        try:
            return self._start(config), None
        except PgmedicError as refusal:
            self._running.close()
            return self._start(self._config), refusal

    def _checked(self) -> Config:
        config = self._load()
        if (config.state_dir, config.server.listen) != (self._config.state_dir, self._config.server.listen):
            raise UsageError("A new state_dir or server.listen needs a restart.")
        existing_tokens(config)
        _require_room(config.state_dir)
        destinations_of(config.notifications)
        for section in config.targets if len(config.targets) == 1 else ():
            _try_login(section)
        return config


def _try_login(section: TargetSection) -> None:
    """A server that is merely down is no fault of the configuration."""
    try:
        with closing(Server(section.login())) as server, server.read():
            pass
    except CannotSee as failure:
        if isinstance(failure, LoginRejected):
            raise


def _require_room(state_dir: Path) -> None:
    """A service that runs can outlast a full disk, and a new one cannot start on it."""
    try:
        with tempfile.TemporaryFile(dir=state_dir) as probe:
            probe.write(bytes(ROOM_TO_START))
            probe.flush()
    except OSError as error:
        raise StoreError(f"Cannot write in {state_dir} ({error.strerror}): free some space, and reload.") from None
