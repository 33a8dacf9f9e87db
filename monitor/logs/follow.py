"""Reads what was added to a log, through rotation and truncation."""

import errno
import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

FIRST_READ_BYTES = 256 * 2**10
MAX_READ_BYTES = 2 * 2**20
"""Parsing a flood would take the host's CPU too. Its newest part is parsed, and the rest is only searched."""
MAX_SEARCHED_BYTES = 512 * 2**20
MAX_EXCERPTS = 5000

_ARCHIVE_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_HEAD_BYTES = 64


@dataclass(frozen=True)
class LogChunk:
    path: Path
    text: str
    """Bytes that are not UTF-8 are kept as surrogates, since each entry has its own encoding."""
    skipped_bytes: int = 0
    """For the excerpts from a flood: its size."""
    weight: float = 1
    """How many entries each of the excerpts stands for."""


@dataclass(frozen=True)
class EntryPatterns:
    """The entries that must not be missed in a flood."""

    marks: tuple[bytes, ...]
    """The first line of each has one of these."""
    entry_start: re.Pattern[bytes]
    """Matches the newline before any entry."""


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
    def __init__(self, sought_in: Callable[[Path], EntryPatterns] | None = None) -> None:
        self._sought_in = sought_in
        self._file: BinaryIO | None = None
        self._path = Path()
        self._head = b""
        self._offset = 0
        self._left_at: dict[int, tuple[int, bytes]] = {}

    def read(self, newest: Path) -> list[LogChunk]:
        """Whole lines only. A file that was rotated away is read to its end before the new one is begun."""
        if self._file is None:
            return self._read_new(self._open(newest), is_first=True)
        chunks = self._read_new(self._file)
        inode = os.fstat(self._file.fileno()).st_ino
        if newest.stat().st_ino != inode:
            left_at = {inode: (self._offset, self._head)}
            file = self._open(newest)
            # A late write to the rotated file makes it the newest again, and it must not be read twice.
            self._offset, self._head = self._left_at.get(newest.stat().st_ino, (0, b""))
            self._left_at = left_at
            chunks += self._read_new(file)
        return chunks

    def _open(self, path: Path) -> BinaryIO:
        file = path.open("rb", buffering=0)
        self.close()
        self._file, self._path, self._offset, self._head = file, path, 0, b""
        return file

    def _read_new(self, file: BinaryIO, *, is_first: bool = False) -> list[LogChunk]:
        size = os.fstat(file.fileno()).st_size
        head = os.pread(file.fileno(), _HEAD_BYTES, 0)
        # A truncated file may already have grown past the old offset, but then it begins differently.
        if size < self._offset or not head.startswith(self._head):
            self._offset = 0
        self._head = head
        start = max(self._offset, size - (FIRST_READ_BYTES if is_first else MAX_READ_BYTES))
        data = os.pread(file.fileno(), size - start, start)
        first, chunks = data.find(b"\n") + 1 if start > self._offset else 0, []
        if start > self._offset and self._sought_in and not is_first:
            sought = self._sought_in(self._path)
            first = found.end() if (found := sought.entry_start.search(data)) else first
            chunks.append(self._excerpts(file, self._offset, start + first, sought))
        end = data.rfind(b"\n") + 1
        self._offset = start + end
        return [*chunks, LogChunk(self._path, data[first:end].decode(errors="surrogateescape"))]

    def _excerpts(self, file: BinaryIO, begin: int, end: int, sought: EntryPatterns) -> LogChunk:
        """Past the limits, those that are kept stand for the rest."""
        place, kept, size, left_out = begin, list[bytes](), 0, 0
        while place < min(end, begin + MAX_SEARCHED_BYTES):
            if not (block := os.pread(file.fileno(), min(MAX_READ_BYTES, end - place), place)):
                break  # It was truncated meanwhile.
            if place + len(block) < end:
                block = block[: _last_entry_start(block, sought) or len(block)]
            place += len(block)
            if len(kept) >= MAX_EXCERPTS or size >= MAX_READ_BYTES:
                left_out += sum(map(block.count, sought.marks))
                continue
            for entry in _marked_entries(block, sought):
                if len(kept) < MAX_EXCERPTS and size < MAX_READ_BYTES:
                    kept.append(entry)
                    size += len(entry)
                else:
                    left_out += 1
        weight = (1 + left_out / max(1, len(kept))) * (end - begin) / max(1, place - begin)
        return LogChunk(self._path, b"".join(kept).decode(errors="surrogateescape"), end - begin, weight)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None


def _last_entry_start(block: bytes, sought: EntryPatterns) -> int:
    """Of those whose first line is whole. 0 if there is none."""
    newline = block.rfind(b"\n")
    while (newline := block.rfind(b"\n", 0, max(0, newline))) >= 0:
        if sought.entry_start.match(block, newline):
            break
    return newline + 1


def _marked_entries(block: bytes, sought: EntryPatterns) -> Iterator[bytes]:
    lines = set()
    for mark in sought.marks:
        place = -1
        while (place := block.find(mark, place + 1)) >= 0:
            lines.add(block.rfind(b"\n", 0, place) + 1)
    for line in sorted(lines):
        if line == 0 or sought.entry_start.match(block, line - 1):
            following = sought.entry_start.search(block, line)
            yield block[line : following.end()] if following else block[line:] + b"\n"
