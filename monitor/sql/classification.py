"""What kind of statement a text is. It is read from tokens, so the text may be cut off."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, pairwise

from monitor.sql.tokens import VALUE, words_of

FETCHES = ("SELECT", "FETCH", "COPY TO")
LOADS = ("INSERT", "COPY FROM")
WRITES = (*LOADS, "UPDATE", "DELETE", "MERGE")
TRANSACTION_CONTROL = ("BEGIN", "COMMIT", "SAVEPOINT", "RELEASE", "ROLLBACK")

READ_CHARACTERS = 10_000
"""Classifying or identifying a statement reads no further, which bounds its time and the size of the caches."""

_SYNONYMS = {"END": "COMMIT", "START": "BEGIN", "TABLE": "SELECT", "VALUES": "SELECT", "EXECUTE": "SELECT"}
_SETUP = ("begin", "start", "set")
_CLEANUP = ("commit", "end", "rollback", "savepoint", "release", "reset")
_WRITE_PHRASES = (("insert", "into"), ("delete", "from"), ("merge", "into"))
_MODIFIERS = ("or", "replace", "unique", "materialized", "temp", "temporary", "unlogged", "foreign")
_BACKUP_FUNCTIONS = ("pg_backup_start", "pg_backup_stop", "pg_start_backup", "pg_stop_backup", "pg_export_snapshot")


def main_statements(words: Sequence[str]) -> list[list[str]]:
    """The statements in a text, without any BEGIN, SET or COMMIT that only surrounds them."""
    found = [list(part) for is_end, part in groupby(words, ";".__eq__) if not is_end]
    after_setup = [one for one in found if one[0] not in _SETUP]
    return [one for one in after_setup if one[0] not in _CLEANUP] or after_setup or found[-1:]


def wrapper_length(words: Sequence[str]) -> int:
    """How many words come before the query in PREPARE … AS or DECLARE … FOR. Otherwise 0."""
    last = {"prepare": "as", "declare": "for"}.get(words[0]) if words else None
    return words.index(last) + 1 if last and last in words else 0


def _first_statement(text: str) -> list[str]:
    words = next(iter(main_statements(words_of(text[:READ_CHARACTERS]))), [])
    return words[wrapper_length(words) :]


def command_of(text: str) -> str:
    """In capitals, such as SELECT or COPY FROM. A WITH counts as the write that it contains, if any."""
    return _command_of(text[:READ_CHARACTERS])


@lru_cache(maxsize=2000)
def _command_of(text: str) -> str:
    words = _first_statement(text)
    first = next((word for word in words if word != "("), "")
    if first == "with":
        for place, pair in enumerate(pairwise(words)):
            if pair in _WRITE_PHRASES or (pair[0] == "update" and words[place - 1] in ("(", ")")):
                return pair[0].upper()
        return "SELECT"
    if first == "copy":
        is_export = any(pair in (("to", "stdout"), ("to", "program"), ("to", VALUE)) for pair in pairwise(words))
        return "COPY TO" if is_export or words[1:2] == ["("] else "COPY FROM"
    return _SYNONYMS.get(first.upper(), first.upper()) if first.isidentifier() else ""


def command_title(text: str) -> str:
    """For a sentence: the command, and for DDL also the type of its object, as in CREATE UNIQUE INDEX."""
    if (command := command_of(text)) not in ("CREATE", "ALTER", "DROP", "REFRESH"):
        return command
    words = _first_statement(text)
    end = next((place for place, word in enumerate(words) if place and word not in _MODIFIERS), 0)
    return " ".join(words[: end + 1]).upper()


def fills_from_query(text: str) -> bool:
    """Whether it fills a relation from other relations: INSERT … SELECT … FROM, or REFRESH MATERIALIZED VIEW."""
    rest = iter(words_of(text[:READ_CHARACTERS]))
    return all(word in rest for word in ("insert", "into", "select", "from")) or command_of(text) == "REFRESH"


def is_backup_statement(text: str) -> bool:
    """Whether pg_dump or a base backup would send it."""
    words = words_of(text)
    return (
        any(word in words for word in _BACKUP_FUNCTIONS)
        or (words[:1] == ["copy"] and ("to", "stdout") in pairwise(words))
        or (words[:2] == ["lock", "table"] and words[-4:] == ["in", "access", "share", "mode"])
    )
