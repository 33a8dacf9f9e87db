"""What sort of statement a text is, told without parsing it."""

import re
from functools import lru_cache

from monitor.sql.redaction import without_literals

FETCHES = ("SELECT", "FETCH", "COPY TO")
LOADS = ("INSERT", "COPY FROM")
WRITES = (*LOADS, "UPDATE", "DELETE", "MERGE")

_READ_CHARACTERS = 4000
_SYNONYMS = {"END": "COMMIT", "START": "BEGIN", "TABLE": "SELECT", "VALUES": "SELECT", "EXECUTE": "SELECT"}
_LEADING = re.compile(
    r"^[\s(]*(?:(?:BEGIN|START|SET)\b[^;]*;\s*(?=\S))*(?:PREPARE\s.*?\bAS\s|DECLARE\s.*?\bFOR\s)?[\s(]*"
)
_WRITE = re.compile(r"\b(INSERT(?= INTO )|DELETE(?= FROM )|MERGE(?= INTO )|(?<!FOR )(?<!KEY )UPDATE)\b")


@lru_cache(maxsize=2000)
def command_of(text: str) -> str:
    """In capitals. A WITH goes by the write that it holds, and a COPY by its direction."""
    words = _LEADING.sub("", re.sub(r'"[^"]*"', "_", without_literals(text[:_READ_CHARACTERS])).upper())
    first = next(iter(re.findall(r"^\w+", words)), "")
    if first == "WITH":
        return write[1] if (write := _WRITE.search(words)) else "SELECT"
    if first == "COPY":
        return "COPY TO" if re.search(r"\bTO (STDOUT|PROGRAM|\?)", words) else "COPY FROM"
    return _SYNONYMS.get(first, first)
