"""A backup tool's output: from its command, or from a file that another job has written."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from monitor import shell, units
from monitor.config import BackupConfig
from monitor.errors import CannotSee

ERROR_BYTES = 4096
FILE_DELAY_SECONDS = 300
"""A file is dated when its command ended, and shows the repository as it was when that began."""
NOT_PERMITTED = "may not read the repository or its configuration"

_REASONS = {
    "[Pp]ermission denied(?! \\()|AccessDenied": NOT_PERMITTED,
    "[Ff]ailed to (find|configure) (any configured |primary |multi-?)?(storage|folder)": "has no storage configured",
}


class Output(NamedTuple):
    file: IO[bytes]
    began_at: float
    """It shows whatever reached the repository before this."""
    ended_at: float


@contextmanager
def output_of(config: BackupConfig, file: Path | None, *arguments: str) -> Iterator[Output]:
    """Of the file if there is one, and else of the command with these arguments. Raises CannotSee."""
    try:
        with file.open("rb") if file else tempfile.TemporaryFile() as opened:
            if file:
                written_at = os.fstat(opened.fileno()).st_mtime
                yield Output(opened, written_at - FILE_DELAY_SECONDS, written_at)
            else:
                began_at = time.time()
                _run(config, arguments, opened)
                opened.seek(0)
                yield Output(opened, began_at, time.time())
    except OSError as error:
        raise CannotSee(f"{file or 'its output'} cannot be read: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise CannotSee(f"{file or 'its output'} is not what `{config.tool} {shlex.join(arguments)}` prints") from None


def _run(config: BackupConfig, arguments: tuple[str, ...], output: IO[bytes]) -> None:
    command = f"{(config.command or config.tool).strip()} {shlex.join(arguments)}"
    with tempfile.TemporaryFile() as errors:
        process = shell.start(command, output, errors)
        try:
            status = process.wait(config.timeout)
        except subprocess.TimeoutExpired:
            shell.end(process)
            raise CannotSee(f"the command did not end within {units.duration(config.timeout)}") from None
        if status:
            said = "\n".join(_tail(file) for file in (errors, output))  # pgBackRest logs to its standard output.
            reason = shell.reason_in(said, _REASONS)
            raise CannotSee(f"the command {reason or f'exited with status {status}'}")


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - ERROR_BYTES))
    return file.read().decode(errors="replace")
