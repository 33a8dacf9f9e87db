"""A document as a tree of sections, each short enough for one prompt, and each with a summary."""

import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

MAX_CHARACTERS = 4000
SUMMARY_CHARACTERS = 300

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z`])")
_NUMBERING = re.compile(r"^(?:(?:Chapter|Appendix|Step) \w+[.:]|[A-Z]?[\d.]*\d[.)]?)\s+")
_PARSER = MarkdownIt("commonmark").enable("table")


@dataclass(frozen=True)
class Block:
    text: str
    is_code: bool = False


@dataclass(eq=False)
class Section:
    title: str
    parent: "Section | None" = None
    level: int = 0
    blocks: list[Block] = field(default_factory=list)
    children: list["Section"] = field(default_factory=list)
    summary: str = ""
    is_continuation: bool = False
    """A part of a section that was too long."""

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks)

    @property
    def sentences(self) -> list[str]:
        return [one for block in self.blocks if not block.is_code for one in sentences_of(block.text)]

    def walk(self) -> Iterator["Section"]:
        yield self
        for child in self.children:
            yield from child.walk()


def sentences_of(text: str) -> list[str]:
    return _SENTENCE_END.split(" ".join(text.split()))


def section_tree(title: str, markdown: str) -> Section:
    root = current = Section(title)
    for opening, token in pairwise([Token("", "", 0), *_PARSER.parse(markdown)]):
        if opening.type == "heading_open":
            level = int(opening.tag[1])
            while current.parent and current.level >= level:
                current = current.parent
            current.children.append(Section(_NUMBERING.sub("", _plain(token).replace("`", "")).strip(), current, level))
            current = current.children[-1]
        elif token.type in ("fence", "code_block"):
            current.blocks.append(Block(token.content.strip(), is_code=True))
        elif token.type == "inline" and (text := _plain(token)):
            current.blocks.append(Block(text))
    for section in list(root.walk()):
        _split(section)
    return root


def _plain(inline: Token) -> str:
    def spelled(part: Token) -> str:
        if part.type == "code_inline":
            return f"`{part.content}`"
        return "\n" if part.type.endswith("break") else "*" * ("em_" in part.type and is_sql) or part.content

    # Markdown takes the stars of a bare query for emphasis.
    is_sql = "SELECT" in inline.content
    return "".join(map(spelled, inline.children or ())).strip()


def _split(section: Section) -> None:
    """At its paragraphs, and a paragraph at its words."""
    if len(section.text) <= MAX_CHARACTERS:
        return
    parts, length = [list[Block]()], 0
    for block in section.blocks:
        is_long = len(block.text) > MAX_CHARACTERS
        for piece in textwrap.wrap(block.text, MAX_CHARACTERS, replace_whitespace=False) if is_long else [block.text]:
            if length + len(piece) > MAX_CHARACTERS and parts[-1]:
                parts.append([])
                length = 0
            parts[-1].append(Block(piece, block.is_code))
            length += len(piece) + 1
    section.blocks, *rest = parts
    section.children[:0] = [
        Section(section.title, section, section.level + 1, one, is_continuation=True) for one in rest
    ]


def summarise(section: Section, summary_of: Callable[[Section], str]) -> None:
    """From the leaves up, so that a summary can draw on those below it."""
    for child in section.children:
        summarise(child, summary_of)
    section.summary = summary_of(section)


def opening_of(section: Section) -> str:
    """The summary that needs no model."""
    below = [child.summary for child in section.children if not child.is_continuation]
    return textwrap.shorten(" ".join([f"{section.title}.", *section.sentences[:2], *below]), SUMMARY_CHARACTERS)
