"""The demo command."""

import logging
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from daemon.cli import options
from daemon.cli.console import Exit, say, show, show_either, start_logging
from monitor.errors import UsageError


def demo(
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the report here. Default: the state folder.")] = None,
    state_dir: options.StateDir = None,
    base_url: options.BaseUrl = None,
    model: options.Model = None,
    as_json: options.AsJson = False,
) -> None:
    """Start a throwaway server, break it twice, and watch each fault being found, fixed and verified."""
    from daemon.config import default_state_dir, validate_config
    from daemon.replay.demo import run_demo
    from reports.markdown import render_report

    start_logging(logging.INFO, "  pgmedic: %(message)s")
    llm = {key: value for key, value in {"base_url": base_url, "model": model}.items() if value}
    incidents = run_demo(validate_config({"llm": llm or None}, "the options").llm, say)
    report, path = (
        "\n".join(map(render_report, incidents)),
        out or (state_dir or default_state_dir()) / "demo-report.md",
    )
    show_either(as_json, {"incidents": [one.model_dump(mode="json") for one in incidents]}, f"\n{report}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_text(report, encoding="utf-8")
    except OSError as error:
        raise UsageError(
            f"Cannot save the report as {path} ({error.strerror}): name another file with --out."
        ) from None
    (say if as_json else show)(f"\nThe report is saved as {path.absolute()}")
    if not all(any(fix.outcome == "verified" for fix in incident.fixes) for incident in incidents):
        say("One of the demo's faults was not fixed: the report above says how far pgmedic got.")
        raise typer.Exit(Exit.FAILED)
