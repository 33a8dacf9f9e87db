"""The state folder's lock. The kernel releases it when its process ends, however that happens."""

import fcntl
import os
from pathlib import Path
from typing import Literal

from monitor.errors import StoreError


class FolderLock:
    def __init__(self, state_dir: Path) -> None:
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._fd = os.open(state_dir / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StoreError(
                f"Cannot use {state_dir} ({error.strerror}): name a writable folder with --state-dir or state_dir."
            ) from None

    def try_take(self, role: Literal["service", "command"]) -> bool:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        os.pwrite(self._fd, f"{role} {os.getpid()}".ljust(32).encode(), 0)
        return True

    def holder(self) -> tuple[str, str]:
        """Its role and its pid."""
        role, _, pid = os.pread(self._fd, 32, 0).decode().strip().partition(" ")
        return role, pid

    def close(self) -> None:
        os.close(self._fd)
