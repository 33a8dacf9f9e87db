"""Reads what has changed among some documents into the library."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from diagnosis.knowledge.chunks import Chunk
from diagnosis.knowledge.learning.documents import SUFFIXES, as_markdown, read_bytes
from diagnosis.knowledge.learning.duplicates import Likeness
from diagnosis.knowledge.learning.extraction import chunk_of, similar_to, topics_of
from diagnosis.knowledge.learning.library import Library, Outline
from diagnosis.knowledge.learning.model_extraction import ModelExtractor
from diagnosis.knowledge.learning.sections import Section, opening_of, section_tree, summarise
from diagnosis.model_api.endpoint import Endpoint, ModelFailed
from monitor.decoding import decoded
from monitor.errors import UsageError

BY_STRUCTURE = "structure 2"
"""Raise its number when the extraction changes, so that every document is read again."""


@dataclass
class Lesson:
    read: int = 0
    unchanged: int = 0
    forgotten: int = 0
    sections: int = 0
    chunks: int = 0
    """In use afterwards, from all documents."""
    duplicates: list[Likeness] = field(default_factory=list)
    doubtful: list[Likeness] = field(default_factory=list)
    unmapped: dict[str, list[str]] = field(default_factory=dict)
    """By section: what it goes by, that pgmedic does not collect. Empty for one that names no symptom at all."""
    unread: list[str] = field(default_factory=list)
    model_failure: str | None = None


def spelled(path: Path) -> str:
    name = os.fsencode(path.expanduser().resolve())
    return decoded(name, f"The name of {name.decode(errors='backslashreplace')}", "rename the file")


def known_under(library: Library, paths: Sequence[Path]) -> list[str]:
    return [known for known in library.versions() if any(Path(known).is_relative_to(spelled(one)) for one in paths)]


def learn(
    paths: Sequence[Path], library: Library, endpoint: Endpoint | None, progress: Callable[[str], None]
) -> Lesson:
    lesson, versions = Lesson(), library.versions()
    for path in dict.fromkeys(_files(paths)):
        try:
            name, content = spelled(path), read_bytes(path)
            digest, (known, reader) = hashlib.sha256(content).hexdigest(), versions.get(name, ("", ""))
            asked = endpoint if lesson.model_failure is None else None
            if digest == known and (
                reader == _reader_name(asked) or (asked is None and reader.startswith(BY_STRUCTURE))
            ):
                lesson.unchanged += 1
                continue
            progress(f"Reading {path}")
            _study(path, as_markdown(path, content), digest, library, asked, lesson)
        except UsageError as failure:
            lesson.unread.append(str(failure))
    # A folder that is not there may only be unmounted.
    gone = [one for one in known_under(library, [path for path in paths if path.is_dir()]) if not Path(one).exists()]
    library.forget(gone)
    likenesses = library.weed()
    lesson.duplicates = [one for one in likenesses if one.is_duplicate]
    lesson.doubtful = [one for one in likenesses if not one.is_duplicate]
    lesson.forgotten, lesson.chunks = len(gone), len(library.chunks())
    return lesson


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in (one.expanduser().resolve() for one in paths):
        if not path.is_dir():
            yield path
            continue
        for file in sorted(path.rglob("*")):
            is_hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in file.relative_to(path).parts)
            if file.suffix.lower() in SUFFIXES and file.is_file() and not is_hidden:
                yield file


def _reader_name(endpoint: Endpoint | None) -> str:
    return f"{BY_STRUCTURE} and {endpoint.config.model}" if endpoint else BY_STRUCTURE


def _study(path: Path, markdown: str, digest: str, library: Library, endpoint: Endpoint | None, lesson: Lesson) -> None:
    root, name = section_tree(re.sub(r"[-_]", " ", Path(spelled(path)).stem), markdown), spelled(path)
    try:
        chunks = _chunks_of(root, name, ModelExtractor(endpoint, library) if endpoint else None, lesson)
    except ModelFailed as failure:
        lesson.model_failure, endpoint = str(failure), None
        chunks = _chunks_of(root, name, None, lesson)
    library.shelve(name, digest, _reader_name(endpoint), _outline(root), chunks)
    lesson.read += 1
    lesson.sections += sum(1 for _ in root.walk())


def _chunks_of(root: Section, document: str, scholar: ModelExtractor | None, lesson: Lesson) -> list[Chunk]:
    topics, chunks = topics_of(root, document), []
    summarise(root, scholar.summary_of if scholar else opening_of)
    for place, topic in enumerate(topics):
        chunk, unmapped = chunk_of(place, topics), list[str]()
        if scholar:
            chunk, unmapped = scholar.chunk_of(topic, similar_to(place, topics), chunk)
        if chunk:
            chunks.append(chunk)
        if unmapped or (chunk is None and any("pg_" in (step.sql or "") for step in topic.steps)):
            lesson.unmapped[topic.source] = unmapped
    return chunks


def _outline(section: Section) -> Outline:
    return Outline(section.title, section.summary, tuple(map(_outline, section.children)))
