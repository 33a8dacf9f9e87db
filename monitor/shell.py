"""Runs a command from the configuration, so that it can be ended with all its children."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import IO

Command = subprocess.Popen[bytes]
_REASONS = {
    "no new privileges|effective uid is not 0": "cannot use sudo, which the systemd unit forbids",
    "password is required|terminal is required|not in the sudoers": "needs a password for sudo",
    r"Permission denied \(|Host key verification": "could not log in by ssh",
    ": not found$|command not found$": "was not found",
}


def start(command: str, output: int | IO[bytes], errors: int | IO[bytes]) -> Command:
    return subprocess.Popen(
        command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
    )


def reason_in(said: str, more: Mapping[str, str]) -> str | None:
    """Why it failed, by patterns. What a command prints is never quoted: it can hold a key, a signed URL or a row."""
    return next((why for pattern, why in {**_REASONS, **more}.items() if re.search(pattern, said, re.MULTILINE)), None)


def signal_all(process: Command, how: signal.Signals) -> None:
    """It leads a session of its own, so this reaches its children and nothing else."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, how)


def end(process: Command) -> None:
    """sudo passes on a SIGTERM, and cannot pass on a SIGKILL."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        signal_all(process, how)
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
