"""Reads each format as Markdown."""

import codecs
import io
import math
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter
from pypdf import PdfReader
from pypdf.errors import DependencyError, FileNotDecryptedError, PyPdfError

from monitor.decoding import decoded
from monitor.errors import UsageError

MAX_BYTES = 32 * 2**20
HEADING_FONT_RATIO = 1.1
MAX_HEADING_LENGTH = 90

_AS_BROWSERS_READ = {"iso8859-1": "windows-1252", "ascii": "windows-1252", "utf-16": "utf-8"}
"""What the HTML standard says that these labels mean in a meta element."""
_FRONT_MATTER = re.compile(r"\A---\n(.*?)\n---\n", re.DOTALL)
_NUMBERED = re.compile(r"(\d+(?:\.\d+)+)\.?\s+[A-Z].*")
_LIST_MARK = re.compile(r"^[ \t]*[•◦▪‣·\u2013\uf0b7]\s*", re.MULTILINE)
_SQL_WORD = re.compile(r"(?i)\s*(?:select|with|from|where|order|group|limit|join|and|or)\b")


def read_bytes(path: Path) -> bytes:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path} is not Markdown, HTML, text or PDF: export it as one of those.")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}): check its name and its permissions.") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES // 2**20} MiB: split it.")
    return content


def as_markdown(path: Path, content: bytes) -> str:
    reader = _TEXT_READERS.get(path.suffix.lower())
    try:
        text = reader(_text_of(path, content, is_html=reader is _from_html)) if reader else _from_pdf(content)
    except (FileNotDecryptedError, DependencyError):
        raise UsageError(f"{path} is encrypted: save it again without a password.") from None
    except (PyPdfError, RecursionError, LookupError, TypeError, ValueError):
        raise UsageError(f"{path} is damaged, or not what its name says: export it again.") from None
    if "\0" in text:
        raise UsageError(f"{path} is not text: save it again as UTF-8.")
    if not text.strip() and path.suffix.lower() == ".pdf":
        raise UsageError(f"{path} has only scanned images: run it through OCR first.")
    return text.replace("\xa0", " ").translate(str.maketrans("\u2018\u2019“”", "''\"\"", "\u200b\xad"))


def _text_of(path: Path, content: bytes, *, is_html: bool) -> str:
    """In the encoding that the file declares, by a byte order mark or an HTML meta element, and otherwise UTF-8."""
    _, encoding = EncodingDetector.strip_byte_order_mark(content)
    if encoding is None and is_html and (declared := EncodingDetector.find_declared_encoding(content, is_html=True)):
        try:
            encoding = _AS_BROWSERS_READ.get(codecs.lookup(declared).name, declared)
        except LookupError:
            raise UsageError(f"{path} declares an unknown encoding, {declared[:40]}: save it again as UTF-8.") from None
    return "\n".join(decoded(content, path, encoding=encoding or "utf-8").splitlines())


def _from_markdown(text: str) -> str:
    def title(front: re.Match[str]) -> str:
        named = re.search(r"(?m)^title:\s*(.+)", front[1])
        return f"# {named[1].strip(chr(34) + chr(39))}\n" if named else ""

    return _FRONT_MATTER.sub(title, text)


def _from_html(text: str) -> str:
    page = BeautifulSoup(text, "html.parser")
    for navigation in page.select(
        "head, nav, footer, script, style, .navheader, .navfooter, .toc, .headerlink, .id_link"
    ):
        navigation.decompose()
    return str(MarkdownConverter(heading_style="atx", strip=["a", "img"]).convert_soup(page))


def _from_text(text: str) -> str:
    return _with_headings(text.split("\n"))


def _with_headings(lines: list[str]) -> str:
    """Marks a short line as a heading if it is numbered, is in capitals, or stands alone."""
    marked = []
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        is_short = 2 < len(line) <= MAX_HEADING_LENGTH and line[0].isalnum() and line.rstrip()[-1] not in ".,;"
        is_candidate = (
            is_short and not before.strip() and not _SQL_WORD.match(line) and not after.startswith(("==", "--"))
        )
        is_label = line.rstrip().endswith(":") and len(line.split()) <= 3
        if is_candidate and (numbered := _NUMBERED.fullmatch(line)):
            line = f"{'#' * min(6, numbered[1].count('.') + 1)} {line}"
        elif is_candidate and is_label:
            line = f"###### {line.rstrip(': ')}"
        elif is_candidate and line[0].isupper() and ":" not in line and (line.isupper() or not after.strip()):
            line = f"## {line}"
        marked.append(line)
    return _LIST_MARK.sub("- ", "\n".join(marked))


def _from_pdf(content: bytes) -> str:
    """Lines in a larger font become headings."""
    lines, sizes = [""], [0]

    def take(text: str, outer: list[float], inner: list[float], _: Any, size: float) -> None:
        for number, part in enumerate(text.split("\n")):
            if number:
                lines.append("")
                sizes.append(0)
            lines[-1] += part
            scaled = size * math.hypot(*inner[2:4]) * math.hypot(*outer[2:4])
            sizes[-1] = max(sizes[-1], round(scaled) if part.strip() else 0)

    for page in PdfReader(io.BytesIO(content)).pages:
        page.extract_text(visitor_text=take)
        take("\n", [1] * 6, [1] * 6, None, 0)
    amounts = Counter[int]()
    for line, size in zip(lines, sizes, strict=True):
        amounts[size] += len(line)
    larger = sorted(
        (size for size in amounts if size > HEADING_FONT_RATIO * amounts.most_common(1)[0][0]), reverse=True
    )
    if not larger:
        return _with_headings(lines)
    marked = (
        f"\n{'#' * min(6, larger.index(size) + 1)} {line}\n" if size in larger else line.strip()
        for line, size in zip(lines, sizes, strict=True)
        if line.strip()
    )
    return _LIST_MARK.sub("- ", "\n".join(marked))


_TEXT_READERS: dict[str, Callable[[str], str]] = {
    ".md": _from_markdown, ".markdown": _from_markdown, ".html": _from_html, ".htm": _from_html, ".txt": _from_text,
    ".text": _from_text, ".rst": _from_text,
}  # fmt: skip
SUFFIXES = (*_TEXT_READERS, ".pdf")
