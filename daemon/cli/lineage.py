"""The lineage command."""

import logging
from typing import Annotated

from typer import Argument, Option

from daemon.cli import options
from daemon.cli.console import say, show_either, start_logging
from monitor.errors import UsageError


def lineage(
    name: Annotated[str, Argument(metavar="OBJECT", help="A table, view, column, dbt model or check.")],
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    target: options.TargetName = None,
    database: Annotated[str | None, Option(metavar="NAME", help="Default: the database in the DSN.")] = None,
    form: Annotated[str, Option("--format", metavar="tree|mermaid", help="Output format.")] = "tree",
    as_json: options.AsJson = False,
) -> None:
    """Print what an object reads, and what reads it."""
    from daemon.service.passive_watcher import lineage_of
    from reports.lineage import as_data, as_mermaid, as_tree

    start_logging(logging.ERROR)
    if form not in ("tree", "mermaid"):
        raise UsageError(f"There is no format {form}: choose tree or mermaid.")
    config = options.Sources(config_file, dsn, admin_dsn, state_dir).load(needs_target=True)
    outline, gaps = lineage_of(config, config.target_named(target), database, name)
    show_either(as_json, as_data(outline), as_tree(outline) if form == "tree" else as_mermaid(outline))
    for gap in gaps:
        say(gap)
