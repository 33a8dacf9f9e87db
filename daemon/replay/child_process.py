"""Runs work in a child process, so that a crash or a hang is a result like any other. Forking is a hundred times faster
than importing pgmedic, but is safe only with one thread. So the child is forked early, and waits for its input."""

import gc
import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Generic, Literal, TypeVar

from monitor.errors import PgmedicError

log = logging.getLogger(__name__)

UNWIND_SECONDS = 10

Order = TypeVar("Order")
Result = TypeVar("Result")
Failure = Literal["crash", "timeout"]


class Failed(PgmedicError):
    def __init__(self, failure: Failure, reason: str) -> None:
        super().__init__(failure, reason)
        self.failure, self.reason = failure, reason

    def __str__(self) -> str:
        return self.reason


class ChildProcess(Generic[Order, Result]):
    def __init__(self, work: Callable[[Order], Result], *, leads_a_group: bool = False) -> None:
        """With `leads_a_group`, every process that the child starts ends with it."""
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self._leads_a_group, self._seconds, self.deadline = leads_a_group, 0.0, 0.0
        self._process = context.Process(target=self._serve, args=(work, theirs))
        # Python drops an exception that is raised in one of its fork hooks, so a Ctrl-C has to wait.
        interrupts: list[int] = []
        self._on_interrupt = signal.getsignal(signal.SIGINT)
        signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
        try:
            self._process.start()
        finally:
            signal.signal(signal.SIGINT, self._on_interrupt)
        theirs.close()
        if interrupts:
            self.kill()
            signal.raise_signal(signal.SIGINT)

    def _serve(self, work: Callable[[Order], Result], pipe: Connection) -> None:
        gc.freeze()  # What was inherited is the parent's to close.
        self.pipe.close()
        if self._leads_a_group:
            os.setsid()
        signal.signal(signal.SIGINT, self._on_interrupt)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(EOFError, ConnectionError, KeyboardInterrupt):
            outcome = _outcome(work, pipe.recv())
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Nothing is left to unwind.
            pipe.send(outcome)
        os._exit(0)

    def start(self, order: Order, seconds: float = 0) -> None:
        self._seconds, self.deadline = seconds, time.monotonic() + seconds
        with suppress(ConnectionError):  # Its result then says that it has died.
            self.pipe.send(order)

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    @property
    def has_ended(self) -> bool:
        return self.pipe.poll() or not self.is_alive or time.monotonic() >= self.deadline

    def result(self) -> Result:
        # Its own children may hold the pipe open after it has died.
        while not self.has_ended:
            self.pipe.poll(0.2)
        outcome: Result | Failed = Failed("crash", "Its process died.")
        if self.pipe.poll():
            with suppress(EOFError, ConnectionError):
                outcome = self.pipe.recv()
        elif self.is_alive:
            outcome = Failed("timeout", f"It did not end within {self._seconds:g} s.")
        self.close()
        if isinstance(outcome, Failed):
            raise outcome
        return outcome

    def kill(self) -> None:
        self._process.kill()
        self.close()

    def close(self) -> None:
        if self.pipe.closed:
            return
        self._process.terminate()
        self._process.join(UNWIND_SECONDS)
        self._process.kill()
        if self._leads_a_group and self._process.pid:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()
        self.pipe.close()


def _outcome(work: Callable[[Order], Result], order: Order) -> Result | Failed:
    try:
        return work(order)
    except Failed as failure:
        return failure
    except (PgmedicError, OSError) as error:
        return Failed("crash", str(error))
    except Exception as error:
        log.exception("A part of the replay failed")
        return Failed("crash", f"{type(error).__name__}: {error}")
