"""Runs a command that prints the log, such as `kubectl logs -f`, and starts it again when it ends."""

import logging
import os
import selectors
import signal
import subprocess
import threading
import time
from contextlib import suppress

from monitor import shell
from monitor.errors import BlindSpot
from monitor.logs.lines import BLOCK_BYTES, LineBuffer
from monitor.logs.reader import LogReader
from monitor.logs.repeats import RepeatFilter
from monitor.logs.server_text import LogSettings
from monitor.logs.sources import LogRead, LogSource

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 60.0
POLL_SECONDS = 10.0
"""The longest pause after it has ended well. A command that only prints the last minutes is so run again and again."""
RECOVERED_SECONDS = 15
"""After a failure, a command that prints nothing counts as working once it has run for this long."""
END_SECONDS = 2
GATHER_SECONDS, PIPE_BYTES = 0.01, 2**16
"""After a short read it waits, so that a flood is not read one line at a time."""
QUIET_SECONDS = 0.5
COMPLAINT_BYTES = 1000
_REASONS = {
    "Forbidden|AccessDenied|PERMISSION_DENIED|[Pp]ermission denied": "may not read the log",
    "Unauthorized|ExpiredToken|[Cc]redentials|auth login": "is not logged in",
    "No resources found|NotFound|No such (container|file)": "finds no such log",
    "[Uu]nable to connect|[Cc]ould not connect|[Cc]onnection .*refused": "cannot connect",
}


class LogCommand(LogSource):
    """A thread reads the output as it comes, so the command never waits for us and little of it is held."""

    def __init__(self, command: str, target: str) -> None:
        self._command, self._target = command, target
        self._repeats = RepeatFilter()
        self._reader = LogReader(self._repeats)
        self._turn, self._stop = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._process: shell.Command | None = None
        self._held: list[str] = []
        self._held_length = 0
        self._held_since = self._started_at = self._printed_at = 0.0
        self._failure: str | None = None
        self._was_ended = False

    def read(self, settings: LogSettings, now: float) -> LogRead:
        with self._turn:
            self._reader.settings = settings
            if self._thread is None and not self._stop.is_set():
                self._thread = threading.Thread(target=self._keep_running, name="log_command", daemon=True)
                self._thread.start()
            self._pass_on()
            if self._process and time.monotonic() - self._started_at > RECOVERED_SECONDS:
                self._failure = None
            unseen = f"log_command {self._failure}, so errors and crashes cannot be seen"
            gap = BlindSpot(unseen, "run it as pgmedic's user, and see why.") if self._failure else None
            return LogRead(self._reader.take(now), "the output of log_command", gap=gap)

    def wait_for_output(self, seconds: float) -> None:
        """Until it has printed something and paused, or has failed."""
        deadline = time.monotonic() + seconds
        while not self._failure and (now := time.monotonic()) < deadline:
            if (self._printed_at and now - self._printed_at > QUIET_SECONDS) or self._stop.wait(QUIET_SECONDS / 10):
                return

    def restart(self) -> None:
        with self._turn:
            if self._process:
                self._was_ended = True
                shell.signal_all(self._process, signal.SIGTERM)

    def close(self) -> None:
        self._stop.set()
        self.restart()
        if self._thread:
            self._thread.join()

    def _keep_running(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            began = time.monotonic()
            try:
                failure = self._run()
            except Exception as error:
                log.exception("%s: log_command could not be run or read", self._target)
                failure = f"could not be run or read ({type(error).__name__})"
            if failure and failure != self._failure:
                log.warning("%s: log_command %s.", self._target, failure)
            self._failure = failure
            pause = 0 if time.monotonic() - began > LONGEST_PAUSE_SECONDS else pause
            pause = min(max(FIRST_PAUSE_SECONDS, 2 * pause), LONGEST_PAUSE_SECONDS if failure else POLL_SECONDS)

    def _run(self) -> str | None:
        """How it failed."""
        with shell.start(self._command, subprocess.PIPE, subprocess.PIPE) as process:
            try:
                with self._turn:
                    self._pass_on()
                    self._repeats.expect_repeats(is_other_server=self._was_ended)
                    self._process, self._started_at, self._was_ended = process, time.monotonic(), False
                complaint = self._read_output(process)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(END_SECONDS)
            finally:
                with self._turn:
                    self._process = None
                shell.end(process)
        if self._was_ended or self._stop.is_set():
            return None
        reason = shell.reason_in(complaint.decode(errors="replace"), _REASONS)
        why = f" (it {reason})" if reason else ""
        if process.returncode == 0:
            # As kubectl does when no pod has the labels.
            return (
                f"printed only a complaint{why}" if complaint.strip() and self._printed_at < self._started_at else None
            )
        how = "exited with status" if process.returncode > 0 else "was ended by signal"
        return f"{how} {abs(process.returncode)}{why}"

    def _read_output(self, process: shell.Command) -> bytes:
        """Returns the end of its standard error."""
        assert process.stdout and process.stderr
        lines, complaint = LineBuffer(), b""
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            selector.register(process.stderr, selectors.EVENT_READ)
            while selector.get_map() and not self._stop.is_set() and not self._was_ended:
                ready = selector.select(END_SECONDS)
                # Its children may keep the pipes open after it has failed.
                if not ready and process.poll():
                    break
                for key, _ in ready:
                    if not (data := os.read(key.fd, PIPE_BYTES)):
                        selector.unregister(key.fileobj)
                    elif key.fileobj is process.stderr:
                        complaint = (complaint + data)[-COMPLAINT_BYTES:]
                    else:
                        self._hold(lines.add(data))
                    if 0 < len(data) < PIPE_BYTES / 2:
                        time.sleep(GATHER_SECONDS)
        # A list in JSON may end with no line break. Another last line is cut off, and will be printed again.
        if lines.held.endswith((b"}", b"]")):
            self._hold(lines.add(b"\n"))
        return complaint

    def _hold(self, text: str) -> None:
        with self._turn:
            self._printed_at, self._failure = time.monotonic(), None
            if self._printed_at - self._held_since > QUIET_SECONDS:
                self._pass_on()
            self._held_since = self._held_since if self._held else self._printed_at
            self._held.append(text)
            self._held_length += len(text)
            if self._held_length >= BLOCK_BYTES:
                self._pass_on()

    def _pass_on(self) -> None:
        text, self._held, self._held_length = "".join(self._held), [], 0
        self._reader.add(text, arrived_at=self._held_since)
