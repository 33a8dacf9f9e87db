"""A statement as the rules see it: its blocks, and the table that each column belongs to."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, pairwise

from monitor.db.reader import Reader
from monitor.sql import parser
from monitor.sql.tokens import parameter_numbers
from profiler.rewrites.blocks import Block, Source, blocks_in
from profiler.rewrites.catalog import read_functions, read_tables
from profiler.rewrites.parameters import normalised
from profiler.rewrites.spans import Edit, Span, tokens_by_offset

_DIRECTIONS = ("asc", "desc", "nulls", "using")


@dataclass(frozen=True)
class Column:
    """One mention of it. The name is * for all of a table's."""

    span: Span
    name: str
    source: Source | None
    """None if it cannot be told."""

    @property
    def type(self) -> str:
        return self.source.table.types.get(self.name, "") if self.source and self.source.table else ""

    @property
    def is_indexed(self) -> bool:
        return bool(self.source and self.source.table and self.name in self.source.table.indexed)

    @property
    def may_be_null(self) -> bool:
        source = self.source
        return (
            not (source and source.table and source.is_plain)
            or source.is_optional
            or self.name not in source.table.not_null
        )

    @property
    def qualified(self) -> str:
        return self.source.column(self.name) if self.source and self.source.alias else str(self.span)


@dataclass(frozen=True)
class Rewrite:
    sql: str
    change: str
    """An order, such as "replace NOT IN with NOT EXISTS"."""
    reason: str
    """A sentence on what makes the original slow."""
    difference: str = ""
    """Sentences on how its result or its use differs. With none, it returns the same rows."""
    is_comparable: bool = True
    """One call of it does what one call of the original does, so that their costs and times can be compared."""
    trial_sql: str | None = None
    """Where it needs values that the original lacks: the same, with a last CTE that finds them."""
    lists: frozenset[int] = frozenset()
    """The parameters that now take an array."""


class Statement:
    def __init__(self, reader: Reader, text: str, search_path: str, cast: Collection[tuple[int, str]] = ()) -> None:
        """`cast` has the table's oid and the name of each column that the server was seen to cast."""
        sql, self.literals = normalised(text)
        self.span, self.cast = Span.of(sql), cast
        (tree,), tokens = parser.parse(sql), self.span.tokens
        self.blocks, places = list(blocks_in(self.span)), tokens_by_offset(self.span)
        self.ctes = {one.ctename: places[one.location] for one in parser.find_all(tree, "CommonTableExpr")}
        sources = [one for block in self.blocks for one in block.sources if one.relation]
        sources = [one for one in sources if not self.reads_cte(one)]
        tables = read_tables(reader, {source.relation for source in sources}, search_path)
        for source in sources:
            source.table = tables.get(source.relation)
        self._calls = [
            place for place, (one, after) in enumerate(pairwise(tokens)) if one.is_name and after.word == "("
        ]
        self.functions = read_functions(reader, {tokens[place].name for place in self._calls})
        targets = (one for one in parser.find_all(tree, "ResTarget") if one.name and one.location in places)
        self._aliases = {tokens[places[one.location]].start: str(one.name) for one in targets}
        written = (one for one in parser.find_all(tree, "ColumnRef") if one.location in places)
        found = ((places[one.location], len(one.fields)) for one in written)
        self._mentions = {self.span[place : place + 2 * parts - 1]: None for place, parts in sorted(found)}
        self._columns = {span: self._resolved(span) for span in self._mentions if self._is_a_tables(span)}

    @property
    def main(self) -> Block | None:
        """The one block whose rows are the statement's."""
        outer = [block for block in self.blocks if not block.span.tokens[0].depth]
        is_whole = (
            len(outer) == 1 and not outer[0].is_arm and (outer[0].span == self.span or self.span.words[0] == "with")
        )
        return outer[0] if is_whole and not self.span.places("insert", "merge") else None

    def reads_cte(self, source: Source) -> str | None:
        name = Span.of(source.relation)
        return name.tokens[0].name if len(name) == 1 and name.tokens[0].name in self.ctes else None

    def edited(self, *edits: Edit) -> str:
        return self.span.edited(edits)

    def block_of(self, span: Span) -> Block | None:
        """The innermost that it is in."""
        return next((block for block in reversed(self.blocks) if span in block.span), None)

    def subquery(self, span: Span) -> Block | None:
        """The block that is all there is between its brackets."""
        return next((block for block in self.blocks if span.is_bracketed and block.span == span[1:-1]), None)

    def bracketed(self, block: Block) -> Span | None:
        first = self.span.tokens.index(block.span.tokens[0])
        around = self.span[max(0, first - 1) : first + len(block.span) + 1]
        return around if self.subquery(around) is block else None

    def column(self, span: Span) -> Column | None:
        """If that is all it is, and its table is known."""
        found = self._columns.get(span.bare)
        return found if found and found.source and found.name != "*" else None

    def columns(self, *spans: Span) -> list[Column]:
        return [column for column in self._columns.values() if any(column.span in span for span in spans)]

    def sources(self, *spans: Span) -> set[Source | None]:
        return {column.source for column in self.columns(*spans)}

    def is_understood(self, span: Span) -> bool:
        return None not in self.sources(span)

    def aliased(self, target: Span) -> tuple[Span, str | None]:
        """An item of a select list: its expression, and the name that AS or a bare column gives it."""
        if (alias := self._aliases.get(target.start)) is not None:
            return target[: -2 if target.words[-2] == "as" else -1], alias
        return target, target.bare.tokens[-1].name if target.bare in self._mentions else None

    def output(self, block: Block, item: Span) -> Span:
        """What an item of ORDER BY or GROUP BY stands for, where it gives a position or an output's name."""
        outputs = [self.aliased(target) for target in block.targets]
        if len(item) == 1 and (text := item.tokens[0].text).isdigit():
            is_known = int(text) <= len(outputs) and all(name != "*" for _, name in outputs[: int(text)])
            return outputs[int(text) - 1][0] if is_known else item
        is_name = len(item) == 1 and item in self._mentions and item not in self._columns
        return next((span for span, name in outputs if is_name and name == item.tokens[0].name), item)

    def aggregates(self, block: Block) -> list[Span]:
        """The block's own calls of them, each with its FILTER."""
        found, words = [], [*self.span.words, ""]
        for place in self._calls:
            function = self.functions.get(self.span.tokens[place].name)
            if function and function.is_aggregate and self.block_of(self.span[place : place + 1]) is block:
                end = self.span.closing(place + 1)
                end = self.span.closing(end + 2) if words[end + 1] == "filter" else end
                found.append(self.span[place - 2 * (words[place - 1] == ".") : end + 1])
        return found

    def computes_across_rows(self, block: Block) -> bool:
        """It has a window function, or a function that returns rows in its select list."""
        words = self.span.words
        places = [place for place in range(1, len(words)) if words[place - 1 : place + 1] == [")", "over"]]
        sets = (at for at in self._calls if (one := self.functions.get(self.span.tokens[at].name)) and one.returns_set)
        spans = (self.span[place : place + 1] for place in (*places, *sets))
        return any(self.block_of(span) is block and span not in block["from"] for span in spans)

    def is_row_by_row(self, block: Block) -> bool:
        """Each row that it finds gives one row of its result."""
        is_folded = block.distinct or block.has("group by", "having") or self.aggregates(block)
        return not is_folded and not self.computes_across_rows(block)

    def fresh_name(self, wanted: str) -> str:
        taken = {token.name for token in self.span.tokens if token.is_name}
        return next(name for number in count(1) if (name := wanted + f"_{number}" * (number > 1)) not in taken)

    def new_parameters(self) -> Iterator[str]:
        return (f"${number}" for number in count(max(parameter_numbers(self.span.sql), default=0) + 1))

    def literal(self, span: Span) -> str | None:
        """What stood in its place, in lower case and without quotes. None if a driver sends it."""
        return self.literals[span.parameter].strip("'").lower() if span.parameter in self.literals else None

    def _is_a_tables(self, mention: Span) -> bool:
        """Not a bare star, and not the name of an output."""
        if len(mention) > 1 or not (block := self.block_of(mention)):
            return True
        name = mention.tokens[0].name
        is_output = name in (self.aliased(target)[1] for target in block.targets)
        is_input = any(source.table and name in source.table.types for source in block.sources)
        is_sorted_by = mention in [key for key, _ in sort_keys(block)] + block.distinct[3:-1].split(",")
        return name != "*" and not (is_output and (is_sorted_by or (mention in block["group by"] and not is_input)))

    def _resolved(self, mention: Span) -> Column:
        name, scopes = mention.tokens[-1].name, [block for block in reversed(self.blocks) if mention in block.span]
        for block in scopes:
            # A subquery in FROM does not see the other items.
            if any(mention in one.item and one.item.words[0] == "(" for one in block.sources):
                continue
            if len(mention) > 1:
                found = [source for source in block.sources if source.alias == mention.tokens[-3].name]
                unknown = [source for source in block.sources if not source.alias]
            else:
                found = [source for source in block.sources if source.table and name in source.table.types]
                unknown = [source for source in block.sources if not source.table]
                is_whole_row = any(source.alias == name for source in block.sources)
                found = found or (unknown if len(scopes) == 1 and not is_whole_row else [])
            if found or unknown:
                return Column(mention, name, found[0] if len(found) == 1 else None)
        return Column(mention, name, None)


def sort_keys(block: Block) -> list[tuple[Span, Span]]:
    """Each item of its ORDER BY: the expression, and the words for its direction."""
    ends = ((item, min(item.places(*_DIRECTIONS), default=len(item))) for item in block["order by"].split(","))
    return [(item[:end], item[end:]) for item, end in ends]


def edits_for(columns: Iterable[Column], new: Mapping[tuple[Source | None, str], str]) -> list[Edit]:
    return [(one.span, new[one.source, one.name]) for one in columns if (one.source, one.name) in new]
