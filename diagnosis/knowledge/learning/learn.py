"""Reads new and changed documents into the library. It needs the `learn` extra."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from diagnosis.knowledge.chunks import Chunk
from diagnosis.knowledge.learning.documents import SUFFIXES, as_markdown, read_bytes
from diagnosis.knowledge.learning.duplicates import SimilarPair
from diagnosis.knowledge.learning.extraction import chunk_of, similar_to, topics_of
from diagnosis.knowledge.learning.library import Library, Outline, stored_path
from diagnosis.knowledge.learning.model_extraction import ModelExtractor
from diagnosis.knowledge.learning.sections import Section, opening_of, section_tree, summarise
from diagnosis.model_api.endpoint import Endpoint, ModelFailed
from monitor.errors import UsageError

BY_STRUCTURE = "structure 2"
"""Raise its number when the extraction changes, so that every document is read again."""


@dataclass
class Learned:
    read: int = 0
    unchanged: int = 0
    forgotten: int = 0
    sections: int = 0
    chunks: int = 0
    """How many are in use afterwards, from all documents."""
    duplicates: list[SimilarPair] = field(default_factory=list)
    doubtful: list[SimilarPair] = field(default_factory=list)
    unmapped: dict[str, list[str]] = field(default_factory=dict)
    """By section: the metrics it names that pgmedic does not collect. Empty if it names no symptom at all."""
    unread: list[str] = field(default_factory=list)
    model_failure: str | None = None


def learn(
    paths: Sequence[Path], library: Library, endpoint: Endpoint | None, progress: Callable[[str], None]
) -> Learned:
    result, versions = Learned(), library.versions()
    for path in dict.fromkeys(_files(paths)):
        try:
            name, content = stored_path(path), read_bytes(path)
            digest, (known, reader) = hashlib.sha256(content).hexdigest(), versions.get(name, ("", ""))
            asked = endpoint if result.model_failure is None else None
            if digest == known and (
                reader == _reader_name(asked) or (asked is None and reader.startswith(BY_STRUCTURE))
            ):
                result.unchanged += 1
                continue
            progress(f"Reading {path}")
            _learn_document(path, as_markdown(path, content), digest, library, asked, result)
        except UsageError as failure:
            result.unread.append(str(failure))
    # A missing folder may just be unmounted, so its documents are kept.
    gone = [one for one in library.paths_under([path for path in paths if path.is_dir()]) if not Path(one).exists()]
    library.forget(gone)
    similar = library.mark_duplicates()
    result.duplicates = [one for one in similar if one.is_duplicate]
    result.doubtful = [one for one in similar if not one.is_duplicate]
    result.forgotten, result.chunks = len(gone), len(library.chunks())
    return result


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


def _learn_document(
    path: Path, markdown: str, digest: str, library: Library, endpoint: Endpoint | None, result: Learned
) -> None:
    root, name = section_tree(re.sub(r"[-_]", " ", Path(stored_path(path)).stem), markdown), stored_path(path)
    try:
        chunks = _chunks_of(root, name, ModelExtractor(endpoint, library) if endpoint else None, result)
    except ModelFailed as failure:
        result.model_failure, endpoint = str(failure), None
        chunks = _chunks_of(root, name, None, result)
    library.save(name, digest, _reader_name(endpoint), _outline(root), chunks)
    result.read += 1
    result.sections += sum(1 for _ in root.walk())


def _chunks_of(root: Section, document: str, extractor: ModelExtractor | None, result: Learned) -> list[Chunk]:
    topics, chunks = topics_of(root, document), []
    summarise(root, extractor.summary_of if extractor else opening_of)
    for place, topic in enumerate(topics):
        chunk, unmapped = chunk_of(place, topics), list[str]()
        if extractor:
            chunk, unmapped = extractor.chunk_of(topic, similar_to(place, topics), chunk)
        if chunk:
            chunks.append(chunk)
        if unmapped or (chunk is None and any("pg_" in (step.sql or "") for step in topic.steps)):
            result.unmapped[topic.source] = unmapped
    return chunks


def _outline(section: Section) -> Outline:
    return Outline(section.title, section.summary, tuple(map(_outline, section.children)))
