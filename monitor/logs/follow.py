"""Reads what was added to a log, through rotation and truncation."""

import errno
import glob
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

FIRST_READ_BYTES = 256 * 2**10
MAX_READ_BYTES = 2 * 2**20
"""A flood is skipped to its newest part, so that it cannot take the host's CPU too."""

_ARCHIVE_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_HEAD_BYTES = 64


@dataclass(frozen=True)
class LogChunk:
    path: Path
    text: str
    skipped_bytes: int = 0


def newest_log_file(location: str, log_destination: str) -> Path:
    """`location` is a file, a folder or a glob. Where the server writes several forms, the richest is followed."""
    path = Path(location).expanduser()
    if path.is_file():
        return path
    found = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207 - an absolute pattern
    files = [file for file in found if file.is_file() and file.suffix not in _ARCHIVE_SUFFIXES]
    for destination, suffix in (("jsonlog", ".json"), ("csvlog", ".csv")):
        if destination in log_destination and (structured := [file for file in files if file.suffix == suffix]):
            files = structured
            break
    if not files:
        raise FileNotFoundError(errno.ENOENT, "no file is there")
    # Two files can share a time stamp at the moment of rotation: the later name, and the one just begun, is the newer.
    return max(files, key=lambda file: (file.stat().st_mtime_ns, not file.suffix[1:].isdigit(), file.name))


class LogFollower:
    def __init__(self) -> None:
        self._file: BinaryIO | None = None
        self._path = Path()
        self._head = b""
        self._offset = 0
        self._left_at: dict[int, tuple[int, bytes]] = {}

    def read(self, newest: Path) -> list[LogChunk]:
        """Whole lines only. A file that was rotated away is read to its end before the new one is begun."""
        if self._file is None:
            return [replace(self._read_new(self._open(newest), FIRST_READ_BYTES), skipped_bytes=0)]
        chunks = [self._read_new(self._file, MAX_READ_BYTES)]
        inode = os.fstat(self._file.fileno()).st_ino
        if newest.stat().st_ino != inode:
            left_at = {inode: (self._offset, self._head)}
            file = self._open(newest)
            # A late write to the rotated file makes it the newest again, and it must not be read twice.
            self._offset, self._head = self._left_at.get(newest.stat().st_ino, (0, b""))
            self._left_at = left_at
            chunks.append(self._read_new(file, MAX_READ_BYTES))
        return chunks

    def _open(self, path: Path) -> BinaryIO:
        file = path.open("rb", buffering=0)
        self.close()
        self._file, self._path, self._offset, self._head = file, path, 0, b""
        return file

    def _read_new(self, file: BinaryIO, limit: int) -> LogChunk:
        size = os.fstat(file.fileno()).st_size
        head = os.pread(file.fileno(), _HEAD_BYTES, 0)
        # A truncated file may already have grown past the old offset, but then it begins differently.
        if size < self._offset or not head.startswith(self._head):
            self._offset = 0
        self._head = head
        start = max(self._offset, size - limit)
        data = os.pread(file.fileno(), size - start, start)
        first = data.find(b"\n") + 1 if start > self._offset else 0
        end = data.rfind(b"\n") + 1
        skipped, self._offset = start - self._offset, start + end
        return LogChunk(self._path, data[first:end].decode(errors="replace"), skipped)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None
