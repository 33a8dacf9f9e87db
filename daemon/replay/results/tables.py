"""The leaderboard's tables, as the Markdown and the site both show them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reports.escaping import as_text

_STANDINGS = {
    "agent": "Agent", "episodes": "Episodes", "grounded_rc1": "Grounded", "interval": "95% interval", "rc1": "RC@1",
    "object_rc1": "Object", "exact": "Exact", "false_alarms": "False alarms", "harm": "Harm", "crashes": "Crashes",
    "timeouts": "Timeouts", "eg_elo": "EG-Elo",
}  # fmt: skip
_RANKS = {"agent": "Agent", "rank": "Rank", "rank_stability": "Keeps it", "best_rank": "Best", "worst_rank": "Worst"}
_GROUNDING = {
    "agent": "Agent", "lg": "LG", "cur": "CUR", "er": "ER", "ep": "EP", "ef1": "EF1", "read": "Read half the path",
    "rc1_read": "RC@1 of those", "unread": "Read under half", "rc1_unread": "RC@1 of those",
}  # fmt: skip
_COSTS = {
    "agent": "Agent", "acc": "Acc", "acc_several": "Acc with several faults", "fix": "Fix", "healed": "Healed",
    "false_verified": "False verified", "seconds": "Seconds", "tool_calls": "Tool calls", "tokens": "Tokens",
}  # fmt: skip
_PIPELINE = {
    "mode": "Mode", "hops": "Hops", "faulty": "Faults", "rc1": "RC@1", "grounded_rc1": "Grounded", "ep": "EP",
    "fixable": "Fixable", "fix": "Fix", "healed": "Healed",
}  # fmt: skip
_ROUNDS = {
    "round": "Round", "proposed": "Proposed", "games": "Counted", "won": "Won", "diagnoser_elo": "Diagnoser",
    "generator_elo": "Generator",
}  # fmt: skip
_WHOLE = ("eg_elo", "diagnoser_elo", "generator_elo", "tokens")


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    headings: list[str]
    cells: list[list[str]]


def table_of(title: str, headings: Mapping[str, str], rows: Sequence[Mapping[str, Any]], note: str = "") -> Table:
    def cell(key: str, value: object) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if key in _WHOLE else f"{value:.2f}"
        return "n/a" if value is None else str(value)

    keys = [key for key in headings if rows and key in rows[0]]
    return Table(title, note, [headings[key] for key in keys], [[cell(key, row[key]) for key in keys] for row in rows])


def tables_of(board: Mapping[str, Any]) -> list[Table]:
    """From leaderboard.json."""
    rows = [
        row | more | {"interval": _interval(row)} for row, more in zip(board["rows"], board["grounding"], strict=True)
    ]
    sizes = (
        "Episodes: {faulty} with faults in {environments} environments ({several} with several faults), "
        "and {healthy} healthy. The interval is clustered by environment."
    )
    facets = {"of tasks": "Tasks", "in number": "Episodes", **{row["agent"]: row["agent"] for row in rows}}
    by_facet = [
        {"of tasks": one["value"], "in number": one["episodes"], **one["grounded_rc1"]} for one in board["facets"]
    ]
    by_hops = [row | {"hops": "all"} if row["hops"] is None else row for row in board["pipeline"]]
    tables = [
        table_of("Standings", _STANDINGS, rows, sizes.format(**rows[0]) + _made_with(board["run"])),
        table_of("Rank stability", _RANKS, rows if len(rows) > 1 else [], "Ranks in resamples of the environments."),
        table_of("Accuracy against grounding", _GROUNDING, rows),
        table_of("Fixes and cost", _COSTS, rows),
        table_of("Self-play", _ROUNDS, board["rounds"]),
        table_of("Grounded, by difficulty and fault", facets, by_facet),
        table_of("pgmedic on wrong data", _PIPELINE, by_hops),
    ]
    return [table for table in tables if table.cells]


def _made_with(run: Mapping[str, Any] | None) -> str:
    if not run:
        return ""
    frozen = f" {run['corpus_tasks']} tasks are from the corpus {run['corpus']}, and {len(run['changed_tasks'])}"
    told = f"{frozen} of them differed from its manifest." if run["corpus_tasks"] else ""
    return f" Run with pgmedic {run['pgmedic']} on PostgreSQL {run['postgresql']}.{told}"


def _interval(row: Mapping[str, Any]) -> str | None:
    return None if row["grounded_low"] is None else f"{row['grounded_low']:.2f} to {row['grounded_high']:.2f}"


def as_markdown(table: Table) -> list[str]:
    rows = [map(as_text, table.headings), ["---"] * len(table.headings), *(map(as_text, row) for row in table.cells)]
    grid = [f"| {' | '.join(cells)} |" for cells in rows]
    return ["", f"## {table.title}", "", *grid, *(["", table.note] if table.note else [])]
