"""Reads and changes an index's definition, as pg_get_indexdef prints it."""

from functools import lru_cache

from monitor.sql.tokens import find_phrase, spliced, tokens_of


@lru_cache(maxsize=2000)
def index_body(definition: str) -> str:
    """From USING on: everything but its name, its table and its uniqueness."""
    tokens = tokens_of(definition)
    return definition[tokens[find_phrase(tokens, "using") or 0].start :]


def built_concurrently(definition: str) -> str:
    index = next(token for token in tokens_of(definition) if token.word == "index")
    return spliced(definition, [(index.end, index.end, " CONCURRENTLY")])


@lru_cache(maxsize=2000)
def built_on_partitions(definition: str) -> str:
    """A partitioned index is printed with ON ONLY, which would leave out the partitions."""
    tokens = tokens_of(definition)
    on = find_phrase(tokens, "on only")
    return definition if on is None else spliced(definition, [(tokens[on].end, tokens[on + 1].end, "")])
