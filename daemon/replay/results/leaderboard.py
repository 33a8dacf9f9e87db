"""Writes the results as JSON, CSV and Markdown, and as a site."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from daemon.replay.episodes.episode import Episode
from daemon.replay.results.site import write_site
from daemon.replay.results.standings import facet_rows, grounding_row, pipeline_rows, standings
from daemon.replay.results.tables import Table, as_markdown, tables_of
from daemon.replay.results.verdicts import BY_HAND, verdict_on
from reports.escaping import as_text

MAX_LISTED = 60


def write_results(
    episodes: Sequence[Episode],
    folder: Path,
    rounds: Sequence[Mapping[str, float]] | None = None,
    run: Mapping[str, object] | None = None,
) -> str:
    """`rounds` are those of self-play, and `run` is the provenance. Returns the Markdown."""
    (folder / "episodes.json").write_bytes(TypeAdapter(list[Episode]).dump_json(list(episodes)))
    rows = standings(episodes, is_self_play=rounds is not None)
    agents = [str(row["agent"]) for row in rows]
    board = {
        "run": run,
        "rows": rows,
        "grounding": [grounding_row(agent, episodes) for agent in agents],
        "facets": facet_rows(episodes, agents),
        "pipeline": pipeline_rows(episodes),
        "rounds": [dict(one) for one in rounds or ()],
        "unscored": [
            {"task": one.task, "seed": one.seed, "agent": one.agent, "problem": one.problem}
            for one in episodes
            if not one.scores
        ],
    }
    tables = tables_of(board)
    markdown = _markdown(tables, episodes)
    (folder / "leaderboard.json").write_text(f"{json.dumps(board, indent=2)}\n", encoding="utf-8")
    (folder / "leaderboard.md").write_text(markdown, encoding="utf-8")
    with (folder / "leaderboard.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    write_site(board, tables, episodes, folder / "site")
    return markdown


def _is_minor(episode: Episode) -> bool:
    """Right, but fixed only by running its SQL by hand. These must not push real misses off the list."""
    return verdict_on(episode) == BY_HAND


def _markdown(tables: list[Table], episodes: Sequence[Episode]) -> str:
    lines = ["# Leaderboard", *(line for table in tables for line in as_markdown(table))]
    first = next((one.agent for one in episodes if one.scores), None)
    scored = [one for one in episodes if one.scores]
    for title, listed in {
        "Not scored": [one for one in episodes if not one.scores],
        "Crashes and timeouts": [one for one in scored if one.failure],
        "Not exactly right": sorted(
            (one for one in scored if one.agent == first and verdict_on(one) != "right"), key=_is_minor
        ),
    }.items():
        if listed:
            told = (
                f"{f'{e.agent} on ' if e.digest or e.failure else ''}{e.task}, seed {e.seed}: {verdict_on(e)}"
                for e in listed
            )
            lines += ["", f"## {title}", "", *[f"- {as_text(line)}" for line in told][:MAX_LISTED]]
            lines += [f"- And {len(listed) - MAX_LISTED} more."] if len(listed) > MAX_LISTED else []
    return "\n".join([*lines, ""])
