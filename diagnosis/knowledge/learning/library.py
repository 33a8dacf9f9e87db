"""Stores learned knowledge in the state folder."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from diagnosis.knowledge.chunks import Chunk
from diagnosis.knowledge.learning.duplicates import SimilarPair, find_similar
from monitor.decoding import decoded
from monitor.history.sqlite import SqliteFile

FILE_NAME = "knowledge.db"

_MIGRATIONS = (
    """
    CREATE TABLE documents (path TEXT PRIMARY KEY, digest TEXT NOT NULL, reader TEXT NOT NULL, outline TEXT NOT NULL);
    CREATE TABLE chunks (
        source TEXT PRIMARY KEY, path TEXT NOT NULL, record TEXT NOT NULL, is_duplicate INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX chunks_by_path ON chunks (path);
    CREATE TABLE answers (key TEXT PRIMARY KEY, reply TEXT NOT NULL) WITHOUT ROWID
    """,
)


@dataclass(frozen=True)
class Outline:
    """The summary tree."""

    title: str
    summary: str
    sections: tuple["Outline", ...]


_CHUNK, _OUTLINE = TypeAdapter(Chunk), TypeAdapter(Outline)


def stored_path(path: Path) -> str:
    name = os.fsencode(path.expanduser().resolve())
    return decoded(name, f"The name of {name.decode(errors='backslashreplace')}", "rename the file")


class Library:
    def __init__(self, state_dir: Path) -> None:
        self._file = SqliteFile(state_dir / FILE_NAME, _MIGRATIONS, durable=False)

    def versions(self) -> dict[str, tuple[str, str]]:
        """By path: the digest, and what read it."""
        with self._file.read() as db:
            return {path: (digest, reader) for path, digest, reader, _ in db.execute("SELECT * FROM documents")}

    def paths_under(self, paths: Sequence[Path]) -> list[str]:
        return [known for known in self.versions() if any(Path(known).is_relative_to(stored_path(p)) for p in paths)]

    def save(self, path: str, digest: str, reader: str, outline: Outline, chunks: Sequence[Chunk]) -> None:
        with self._file.write() as db:
            self.forget([path])
            db.execute("INSERT INTO documents VALUES (?, ?, ?, ?)", (path, digest, reader, _OUTLINE.dump_json(outline)))
            rows = [(chunk.key, path, _CHUNK.dump_json(chunk)) for chunk in chunks]
            db.executemany("INSERT OR REPLACE INTO chunks (source, path, record) VALUES (?, ?, ?)", rows)

    def forget(self, paths: Iterable[str]) -> None:
        with self._file.write() as db:
            for path in paths:
                db.execute("DELETE FROM documents WHERE path = ?", (path,))
                db.execute("DELETE FROM chunks WHERE path = ?", (path,))

    def outline(self, path: str) -> Outline:
        with self._file.read() as db:
            return _OUTLINE.validate_json(
                db.execute("SELECT outline FROM documents WHERE path = ?", (path,)).fetchone()[0]
            )

    def chunks(self, *, with_duplicates: bool = False) -> list[Chunk]:
        with self._file.read() as db:
            rows = db.execute(
                "SELECT record FROM chunks WHERE ? OR NOT is_duplicate ORDER BY rowid", (with_duplicates,)
            )
            return [_CHUNK.validate_json(record) for (record,) in rows]

    def mark_duplicates(self) -> list[SimilarPair]:
        """Checks every chunk, because a duplicate is needed again once its original is forgotten."""
        found = list(find_similar(self.chunks(with_duplicates=True)))
        with self._file.write() as db:
            db.execute("UPDATE chunks SET is_duplicate = 0")
            db.executemany(
                "UPDATE chunks SET is_duplicate = ? WHERE source = ?", [(f.is_duplicate, f.source) for f in found]
            )
        return found

    def answer_to(self, key: str) -> str | None:
        with self._file.read() as db:
            return next((reply for (reply,) in db.execute("SELECT reply FROM answers WHERE key = ?", (key,))), None)

    def keep_answer(self, key: str, reply: str) -> None:
        with self._file.write() as db:
            db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", (key, reply))

    def revision(self) -> int:
        """It changes when another process writes."""
        with self._file.read() as db:
            return int(db.execute("PRAGMA data_version").fetchone()[0])

    def close(self) -> None:
        self._file.close()
