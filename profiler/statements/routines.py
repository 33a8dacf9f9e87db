"""The statements in a function's body, in a form that can be planned."""

from collections.abc import Iterator
from itertools import count

from monitor.sql.tokens import Token, find_phrase, spliced, split_at, tokens_of

MAX_STATEMENTS = 8
_FIRST_VARIABLE = 100
"""The first $n for variables, well above the function's own parameters."""


def statements_in(body: str, arguments: list[str]) -> list[str]:
    """Each variable becomes a parameter. A statement that this gets wrong simply fails to plan."""
    parts = split_at(tokens_of(body), ";")
    variables, numbers = {"new", "old", *filter(None, arguments), *_declared(parts)}, count(_FIRST_VARIABLE)
    queries = [query for part in parts if (query := _query_in(part))][:MAX_STATEMENTS]
    return [
        spliced(body[: query[-1].end], [(0, query[0].start, ""), *_edits(query, variables, numbers)]).strip()
        for query in queries
    ]


def _declared(parts: list[list[Token]]) -> Iterator[str]:
    is_declaring = False
    for part in parts:
        if (declare := find_phrase(part, "declare")) is not None:
            is_declaring, part = True, part[declare + 1 :]
        is_declaring = is_declaring and bool(part) and part[0].word != "begin"
        if is_declaring:
            yield part[0].name


def _query_in(tokens: list[Token]) -> list[Token]:
    """From its first word to the bracket that closes it, or to the LOOP that it feeds."""
    if (start := find_phrase(tokens, "select", "perform", "update", "delete from", "with")) is None:
        return []
    query = tokens[start:]
    ends = (place for place, token in enumerate(query) if token.depth < query[0].depth or token.word == "loop")
    return query[: next(ends, None)]


def _edits(query: list[Token], variables: set[str], numbers: Iterator[int]) -> Iterator[tuple[int, int, str]]:
    words, place = [*(token.word for token in query), "", "", ""], 0
    while place < len(query):
        token, last = query[place], place
        if token.word == "perform" and not place:
            yield token.start, token.end, "SELECT"
        elif token.word == "into" and words[place - 1] != "insert":
            last += 1 + (words[place + 1] == "strict")
            while words[last + 1] in (".", ","):
                last += 2
            yield token.start, query[min(last, len(query) - 1)].end, ""
        elif token.is_name and token.name in variables and words[place - 1] != ".":
            last += 2 * (words[place + 1] == "." and place + 2 < len(query))
            yield token.start, query[last].end, f"${next(numbers)}"
        place = last + 1
