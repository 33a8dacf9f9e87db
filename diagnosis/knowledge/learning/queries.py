"""Finds the queries in a document that can be run as they stand, and only read."""

import re
from collections.abc import Iterator

from diagnosis.knowledge.learning.sections import Block
from monitor.db.guard.known import has_side_effects
from monitor.db.guard.references import query_references
from monitor.errors import CannotSee
from monitor.sql import parser
from monitor.sql.names import relations_in
from monitor.sql.tokens import parameter_numbers, without_comments

# At a statement's start: of the block, after another, after psql's prompt, or as psql's argument.
_IN_CODE = re.compile(
    r"""(?: \A | ; | =[\#>] | <<-?\s*'?\w+'? ) \s* ((?:select|with)\b (?:'[^']*'|[^;'])*)
      | -[A-Za-z]*c \s* " \s* ((?:select|with)\b [^"]*?) ;?\s* " """,
    re.IGNORECASE | re.VERBOSE,
)
# "Select the primary from the list" is valid SQL.
_IN_PROSE = re.compile(
    r"`((?i:select|with)\b[^`]*?);?`|(?:^|(?<=: ))((?:SELECT|WITH|select)\s(?:'[^']*'|[^;'])*);", re.MULTILINE
)
_CONTINUING_PROMPT = re.compile(r"(?m)^\w*[-(][#>] ")


def queries_in(block: Block) -> Iterator[str]:
    text = without_comments(_CONTINUING_PROMPT.sub("", block.text)) if block.is_code else block.text
    for found in (_IN_CODE if block.is_code else _IN_PROSE).finditer(text):
        if _only_reads(query := (found[1] or found[2]).strip()):
            yield query


def reads_the_catalog(query: str) -> bool:
    """Whether it reads only the catalog, and names no particular object as an example query would."""
    (tree,) = parser.parse(query)
    tables = [table.name for table in relations_in(tree)]
    has_a_name = any(
        parser.words(test.name) == ["="]
        and parser.enum_name(test, "kind") == "AEXPR_OP"
        and any(side.a_const.HasField("sval") for side in (test.lexpr, test.rexpr))
        and any("name" in word.sval for word in parser.find_all(test, "String"))
        for test in parser.find_all(tree, "A_Expr")
    )
    return bool(tables) and all(name.startswith("pg_") for name in tables) and not has_a_name


def _only_reads(query: str) -> bool:
    """Judged by the text alone. The SQL guard checks each function in the catalog before the query runs."""
    try:
        references = query_references(query)
    except CannotSee:
        return False
    calls = references.of_sort("function")
    has_blanks = parameter_numbers(query) or re.search(r"'<[^']*>'|\{\{|\$\{|\.\.\.", query)
    is_of_the_server = references.of_sort("relation") or any(name.startswith("pg_") for name in calls)
    return bool(is_of_the_server) and not has_blanks and not any(map(has_side_effects, calls))
