"""The lineage command."""

import logging
from contextlib import closing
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
    database: Annotated[str | None, Option(metavar="NAME", help="Default: the DSN's.")] = None,
    form: Annotated[str, Option("--format", metavar="tree|mermaid", help="How to draw it.")] = "tree",
    as_json: options.AsJson = False,
) -> None:
    """Print what an object reads, and what reads it."""
    from monitor.collectors.server import ServerCollector
    from monitor.collectors.statements import StatementCollector
    from monitor.history import HistoryFile
    from profiler.pipeline.lineage import Lineage
    from profiler.pipeline.outlines import outline_of_object
    from reports.lineage import as_data, as_mermaid, as_tree

    start_logging(logging.ERROR)
    if form not in ("tree", "mermaid"):
        raise UsageError(f"There is no format {form}: choose tree or mermaid.")
    config = options.Sources(config_file, dsn, admin_dsn, state_dir).load(needs_target=True)
    section = config.target_named(target)
    with closing(HistoryFile(config.state_dir / "history.db", config.history)) as history:
        watched = config.watched(section, history.of(section.name))
        with closing(watched.server):
            ServerCollector(watched).collect(0)
            StatementCollector(watched).probe(0)
            traced = Lineage(watched, database or watched.home_database)
            with traced.reader.connected():
                outline = outline_of_object(traced, name)
    show_either(as_json, as_data(outline), as_tree(outline) if form == "tree" else as_mermaid(outline))
    unseen = ["Without pg_stat_statements, no INSERT … SELECT is seen."] if watched.statements_home is None else []
    for gap in (*unseen, *traced.gaps.values(), *watched.dbt.gaps()):
        say(str(gap))
