"""Gets a request done: here if the state folder is free, else by the service that holds it."""

import threading
import time
from contextlib import closing

from daemon.cli.console import say
from daemon.config import Config
from daemon.incidents.requests import Request, RequestQueue
from daemon.store.incidents import IncidentStore
from daemon.store.lock import FolderLock
from monitor.errors import PgmedicError

POLL_SECONDS = 0.1


def dispatch(request: Request, config: Config, command: tuple[str, str]) -> str:
    """Returns the incident's id."""
    with closing(FolderLock(config.state_dir)) as lock:
        if not lock.try_take("command") and (incident_id := _leave_with_holder(request, config, lock)):
            return incident_id
        return _do_here(request, config, command)


def _leave_with_holder(request: Request, config: Config, lock: FolderLock) -> str | None:
    """None once the holder has gone without taking the request, and the lock is ours."""
    role, pid = lock.holder()
    say(f"Handing this to the service (pid {pid})." if role == "service" else f"Waiting for pid {pid} to finish.")
    with closing(IncidentStore(config.state_dir)) as store:
        queue, said = RequestQueue(store), 0
        number = queue.leave(request)
        try:
            while True:
                is_ours, state = lock.try_take("command"), queue.look(number)
                if state.progress[said:]:
                    say(state.progress[said:].rstrip())
                    said = len(state.progress)
                if state.answer:
                    return state.answer.result()
                if is_ours and state.is_taken:
                    raise PgmedicError("The service stopped before it had finished: see its log, and the incident.")
                if is_ours:
                    return None
                time.sleep(POLL_SECONDS)
        finally:
            queue.withdraw(number)


def _do_here(request: Request, config: Config, command: tuple[str, str]) -> str:
    from daemon.service.runtime import Runtime

    with closing(Runtime(config, command, threading.Event())) as runtime:
        return runtime.handle(request, say)
