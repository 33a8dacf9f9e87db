"""Takes passwords, literals and row values out of text.

The SQL scanner is our own because the text is often cut off mid-literal, which parsers reject.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from monitor.sql.server_messages import known_parts

MAX_MESSAGE_LENGTH = 4000
WITHHELD = "(text left out)"

_SQL_TOKEN = re.compile(
    r"""
      (?P<comment> --[^\n\r]* | /\* )
    | (?P<literal>
          [eE]'(?:[^'\\]|\\.|'')*+(?:'|\\?\Z)
        | (?:[bBxXnN]|[uU]&)?'(?:[^']|'')*+(?:'|\Z)
        | \$(?P<tag>[^\W\d]\w*|)\$.*?(?:\$(?P=tag)\$|\Z)
        | (?:\d|\.\d)[\w.]*(?:(?<=[eE])[-+]\d+)? )
    | (?P<parameter> \$\d+ )
    | (?P<name> "(?:[^"]|"")*+(?:"|\Z) | [^\W\d][\w$]* )
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_VALUE_LIST = re.compile(r"\?(?:\s*,\s*\?)+")
_URI_PASSWORD = re.compile(r"(://[^:/@\s]*+:)(?:(?!://)[^\s'\"])*@")
_KEYWORD_PASSWORD = re.compile(
    r"(password\s*=\s*)(?:'(?:[^'\\]|\\.|'')*+'|[^\s']+)|(password\s+)(?:e?'(?:[^']|'')*+(?:'|\Z)|\$\w*\$.*)",
    re.IGNORECASE | re.DOTALL,
)
_BEFORE_PASSWORD = re.compile(r'password"?\s*=?\s*$', re.IGNORECASE)
_PASSWORD_INSIDE = re.compile(r"(password\s*(?:=\s*|(?=')))(?:'{1,2}[^']*'{0,2}|[^\s']+)", re.IGNORECASE)
_CLOSING = re.compile(r"((?:'|\$\w*\$|\*/)?)\Z")
_LOGGED_SQL = re.compile(r"(?:duration: [\d.]+ ms +)?(?:statement|(?:execute|parse|bind) [^:\n]{0,200}):\s")
_LOGGED_PLAN = re.compile(r"duration: [\d.]+ ms +plan:")
_VALUE_IN_WORDS = re.compile(
    r"""(?<!\w)['\u2018].*?(?:['\u2019](?!\w)|(?=\n)|$) | ["“].*?(?:["”]|(?=\n)|$) | (?<!\S)\S+@\S+
      | (?<![\w-])(?!(?:19|20)\d\d\b)\d[\d,.-]{2,}\d | \d{6,}""",
    re.VERBOSE,
)
_SECRET_IN_PROSE = re.compile(
    r"""( (?:passw(?:or)?d|secret|token|api[_ -]?key) ["'*]* (?: [ \t]*[:=][ \t*]* | [ \t]+is[ \t]+(?=[`"']) )
        | --password[ =] | \bBearer[ ] )
        (?: `[^`\n]*` | "[^"\n]*" | '[^'\n]*' | \S+ )""",
    re.VERBOSE | re.IGNORECASE,
)


class _Token(NamedTuple):
    kind: str | None
    text: str
    start: int


def _tokens(sql: str) -> Iterator[_Token]:
    end = 0
    while found := _SQL_TOKEN.search(sql, end):
        end = _end_of_comment(sql, found.start()) if found[0] == "/*" else found.end()
        yield _Token(found.lastgroup, sql[found.start() : end], found.start())


def _end_of_comment(sql: str, start: int) -> int:
    """PostgreSQL's comments nest."""
    depth = 0
    for mark in _COMMENT_MARK.finditer(sql, start):
        if not (depth := depth + (1 if mark[0] == "/*" else -1)):
            return mark.end()
    return len(sql)


def _rewritten(sql: str, replace: Callable[[_Token], str]) -> str:
    parts, end = [], 0
    for token in _tokens(sql):
        parts += [sql[end : token.start], replace(token)]
        end = token.start + len(token.text)
    return "".join([*parts, sql[end:]])


def without_passwords(text: str) -> str:
    text = _URI_PASSWORD.sub(r"\1***@", text)
    return _KEYWORD_PASSWORD.sub(lambda found: f"{found[1] or found[2]}'***'", text)


def document_without_secrets(text: str) -> str:
    """Runbooks also write them as "Password: x", API_TOKEN=x and --password x."""
    return _SECRET_IN_PROSE.sub(r"\1'***'", without_passwords(text))


def sql_without_passwords(sql: str) -> str:
    """Still the same statement, so that it can be planned: only literals and comments change."""

    def replace(token: _Token) -> str:
        if token.kind == "literal" and _BEFORE_PASSWORD.search(sql, max(0, token.start - 40), token.start):
            return "'***'"
        if token.kind in ("literal", "comment"):
            inside, ending = _CLOSING.split(token.text, maxsplit=1)[:2]
            masked = _PASSWORD_INSIDE.sub(r"\1***", _URI_PASSWORD.sub(r"\1***@", inside))
            # A mask among a comment's marks could move its end.
            return "/* *** */" if masked != inside and inside.startswith("/*") else masked + ending
        return token.text

    return _rewritten(sql, replace) if "://" in sql or "password" in sql.lower() else sql


def without_literals(sql: str) -> str:
    """The statement on one line, with ? for each literal, and without its comments."""
    return " ".join(
        _rewritten(sql, lambda t: "?" if t.kind == "literal" else " " if t.kind == "comment" else t.text).split()
    )


def without_values(message: str) -> str:
    """A server message that still names its objects, but quotes no data."""
    if logged := _LOGGED_SQL.match(message):
        return logged[0] + without_literals(message[logged.end() :])
    if logged := _LOGGED_PLAN.match(message):
        return f"{logged[0]} ?"
    return without_passwords(known_parts(message[:MAX_MESSAGE_LENGTH]))


def words_without_values(words: str) -> str:
    """What a person wrote, without quotations, mail addresses and long numbers. Dates stay."""
    return _VALUE_IN_WORDS.sub("?", without_passwords(words))


def shared_words(words: str, *, free_text: bool) -> str:
    """What a person wrote, as it may leave the host. No pattern finds a name in it, so it goes only by opt-in."""
    return words_without_values(words) if free_text else words and WITHHELD


def text_hash(sql: str) -> str:
    """Stands in for a queryid: the same for statements that differ only in their values."""
    shape = _VALUE_LIST.sub("?", re.sub(r"\$\d+", "?", without_literals(sql))).rstrip("; ")
    return hashlib.sha256(shape.encode()).hexdigest()[:16]


def replace_parameters(sql: str, values: dict[int, str]) -> str:
    """Puts SQL text in place of $n, but not inside literals, names or comments."""
    return _rewritten(sql, lambda t: values.get(int(t.text[1:]), t.text) if t.kind == "parameter" else t.text)


def parameter_numbers(sql: str) -> set[int]:
    return {int(token.text[1:]) for token in _tokens(sql) if token.kind == "parameter"}


def comments_in(sql: str) -> list[str]:
    found = (token.text.strip("-/* \n\t") for token in _tokens(sql) if token.kind == "comment")
    return [without_passwords(comment) for comment in found if comment]


def without_comments(sql: str) -> str:
    return _rewritten(sql, lambda token: " " if token.kind == "comment" else token.text)
