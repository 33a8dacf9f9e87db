"""Static pages: the standings with their charts, and a page for each task with every agent's trace."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from daemon.replay.episodes.episode import Episode
from daemon.replay.results.facets import difficulty
from daemon.replay.results.tables import Table
from daemon.replay.results.verdicts import verdict_on
from reports.escaping import printable
from reports.html import asset

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters["zip"] = zip
_PAGES.globals |= {"asset": asset, "verdict_on": verdict_on, "difficulty": difficulty}


def write_site(board: Mapping[str, Any], tables: Sequence[Table], episodes: Sequence[Episode], folder: Path) -> None:
    by_task: dict[object, dict[str, Episode]] = {}
    for episode in episodes:
        by_task.setdefault((episode.task, episode.seed, episode.sql), {})[episode.agent] = episode
    tasks = list(by_task.values())
    pages = {"index.html": _PAGES.get_template("index.html.jinja").render(board, tables=tables, tasks=tasks)}
    for number, played in enumerate(tasks, 1):
        pages[f"task-{number}.html"] = _PAGES.get_template("task.html.jinja").render(episodes=list(played.values()))
    folder.mkdir(exist_ok=True)
    for outdated in folder.glob("task-*.html"):
        outdated.unlink()
    for name, page in pages.items():
        (folder / name).write_text(page, encoding="utf-8")
