"""PostgreSQL's encodings, by Python's names."""

import codecs
from functools import cache


@cache
def codec_of(encoding: str) -> str:
    """UTF-8 for SQL_ASCII, which says nothing of the bytes. ASCII for the few that Python lacks."""
    if encoding in ("", "SQL_ASCII"):
        return "utf-8"
    try:
        return codecs.lookup(encoding.replace("WIN", "cp").replace("KOI8", "koi8_")).name
    except LookupError:
        return "ascii"
