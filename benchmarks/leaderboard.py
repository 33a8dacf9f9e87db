"""Plays the published leaderboard again, and puts its tables into docs/benchmark.md. Run: make leaderboard."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from daemon.replay.results.tables import as_markdown, tables_of

HERE = Path(__file__).parent
PAGE, RESULTS = HERE.parent / "docs" / "benchmark.md", HERE.parent / "replay-results"
CORPUS_TABLES = ("Standings", "Rank stability", "Accuracy against grounding", "Fixes and cost")
MODEL_TABLES = ("Standings", "Fixes and cost")


def with_tables(page: str, part: str, board: dict, titles: tuple[str, ...]) -> str:
    lines = [line for table in tables_of(board) if table.title in titles for line in as_markdown(table)]
    tables = re.sub(r"(?m)^## ", "### ", "\n".join(lines))
    before, _, after = re.split(rf"(?s)(?<=<!-- {part} -->)(.*)(?=<!-- /{part} -->)", page)
    return f"{before}\n{tables}\n\n{after}"


def _publish(part: str, titles: tuple[str, ...], *options: str | Path) -> None:
    replay = [sys.executable, "-m", "daemon", "replay", *options, "--out", RESULTS / part]
    if status := subprocess.run(replay, check=False).returncode:
        raise typer.Exit(status)
    board = json.loads((RESULTS / part / "leaderboard.json").read_text(encoding="utf-8"))
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8"), part, board, titles), encoding="utf-8")


def main(
    base_url: Annotated[str, typer.Option(help="Of the model. Without one, its tables stay as they are.")] = "",
    model: str = "",
    corpus: bool = True,
) -> None:
    if bool(base_url) != bool(model):
        raise typer.BadParameter("Give both the model's address and its name, or neither.")
    if corpus:
        as_installed = ["--no-read-data", "--scaffolds", "pgmedic,top-query"]
        _publish("corpus", CORPUS_TABLES, "--suite", "corpus", "--workers", "2", *as_installed)
    if model:
        sample = ["--tasks", HERE / "model-tasks.jsonl", "--config", HERE / "model.toml", "--no-fix"]
        _publish(
            "model",
            MODEL_TABLES,
            *sample,
            "--scaffolds",
            "pgmedic,model-alone,react",
            "--base-url",
            base_url,
            "--models",
            model,
        )


if __name__ == "__main__":
    typer.run(main)
