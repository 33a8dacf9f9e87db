"""Keeps of a server's message only what is known to be PostgreSQL's own wording, or an object's name.

A message can hold a row's value anywhere: in quotes or not, as a word or a number, and whole where an application's
function or an extension wrote it. So nothing is looked for to remove. Whatever is not recognised becomes "?".
"""

import re
from functools import cache, lru_cache
from importlib import resources

_OF_QUOTED_NAMES = (
    "relation|table|view|index|column|constraint|sequence|schema|database|tablespace|partition|type|domain|function"
    "|procedure|trigger|rule|policy|extension|language|collation|encoding|role|user|host|parameter|option|slot"
    "|publication|subscription|server|prepared statement|cursor|portal|savepoint|file|directory|library|configuration"
)
_OF_BARE_NAMES = "relation|table|view|index|column|sequence|schema|database|tablespace|type|domain|enum|function"
_OF_OWN_NUMBERS = "process|PID|signal|exit code|line|transaction|relation|database|OID|block|timeline|port|character"
_NAME = r'(?:[^\W\d][\w$]*|"[\w$]+")(?:\.(?:[^\W\d][\w$]*|"[\w$]+")){0,2}'
_TYPES = r"\([a-z0-9_ .,\[\]]*\)"

_KNOWN = re.compile(
    rf"""
      (?<!\w)(?:{_OF_QUOTED_NAMES.replace(" ", "[ ]")})[ ]
        (?: "[\w$.-]{{1,200}}" | "[^"\n]{{1,200}}"(?![ ]does[ ]not[ ]exist) )(?![\w"])
    | ^"[\w$.]{{1,200}}"(?=[ ]is[ ](?:not[ ])?an?[ ](?:table|view|index|sequence|materialized|partitioned|foreign))
    | ^(?:function|procedure)[ ]{_NAME}{_TYPES}(?=[ ](?:does[ ]not[ ]exist|is[ ]not[ ]unique))
    | ^operator[ ](?:does[ ]not[ ]exist|is[ ]not[ ]unique):[ ][\w .\[\]<>=+*/~!@\#%^&|`?-]+$
    | ^record[ ]"\w{{1,63}}"[ ]has[ ]no[ ]field[ ]"[\w$ ]{{1,63}}"
    | (?:(?<=the[ ]primary[ ]server:[ ])|(?<=the[ ]publisher:[ ]))connection[ ]to[ ]server[ ]
        (?: at[ ]"[\w.:-]{{1,200}}"(?:[ ]\([\da-f.:]+\))?(?=,[ ]port) | on[ ]socket[ ]"[\w./-]{{1,200}}" )
    | ^Key[ ]\([\w ,]+\)(?==)
    | (?<=column[ ]reference[ ])"[\w$.]+"
    | (?<!\w)(?:{_OF_OWN_NUMBERS.replace(" ", "[ ]")})[ ]\d+(?![\w.]|[ ]out[ ]of)
    | (?<!\w)(?:character(?:[ ]varying)?|bit(?:[ ]varying)?)\(\d+\)
    | (?<![\w.])\d+(?:\.\d+)?[ ]?(?:ms|s|seconds?|kB|MB|bytes)(?!\w)
    | (?<=segment[ ])[0-9A-F]{{24}}(?!\w) | \$\d{{1,3}}(?![\w.]) | (?<!\w)pg_[a-z_]+(?:\.conf)?(?!\w)
    """,
    re.VERBOSE,
)
_BARE_NAME = re.compile(rf"(?:{_OF_BARE_NAMES}) (?!character\b|bit\b){_NAME}(?![\w@-])")
_TOKEN = re.compile(r"""[^\s"“«„()\[\]{},;:=]*[^\s"“«„()\[\]{},;:=.]|.""", re.DOTALL)
_CLOSING = {'"': '"', "'": "'", "“": "”", "«": "»", "»": "«", "„": "“"}
_GAPS = re.compile(r"\?(?:[\s,;:=.()\[\]{}]*\?)+")


@cache
def server_words() -> frozenset[str]:
    """As PostgreSQL's messages and the system's errors spell them: "page" is one, and "Page" may be a person."""
    return frozenset((resources.files(__package__) / "server_words.txt").read_text(encoding="ascii").split())


@lru_cache(maxsize=1000)
def known_parts(message: str) -> str:
    parts, at, may_name = [], 0, True
    while at < len(message):
        if known := _KNOWN.match(message, at) or (may_name and _BARE_NAME.match(message, at)):
            parts.append(known[0])
            at = known.end()
            continue
        found = _TOKEN.match(message, at)
        assert found is not None
        token, is_row = found[0], message.startswith(("=(", "contains ("), at)
        if is_row or token[0] in _CLOSING:
            # A value can hold the mark that ends it, so all goes up to the last one, or to the end of a cut message.
            start = message.index("(", at) if is_row else at
            parts.append(f"{message[at:start]}?")
            at, may_name = message.rfind(")" if is_row else _CLOSING[token[0]], start + 1) + 1 or len(message), False
            parts.append(_type_after_value(message, at))
            at += len(parts[-1])
            continue
        is_plain = token in server_words() or (len(token) == 1 and token.isascii() and not token.isalnum())
        parts.append(token if is_plain or token.isspace() else "?")
        at, may_name = found.end(), may_name and token != ":"
    return " ".join(_GAPS.sub("?", "".join(parts)).split())


def _type_after_value(message: str, at: int) -> str:
    found = re.compile(rf" (?:is out of range for|of enum) type {_NAME}$").match(message, at)
    return found[0] if found else ""
