"""The mcp command."""

import logging
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from daemon.cli import options
from daemon.cli.console import start_logging
from monitor.errors import UsageError


def mcp(
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: Annotated[str | None, Option("--admin-dsn", metavar="DSN", help="Accepted, and never used.")] = None,
    state_dir: options.StateDir = None,
    free_text: options.FreeText = False,
    attach: Annotated[
        Path | None, Option(metavar="SOCKET", help="Serve a replay's episode. replay gives this to its agents.")
    ] = None,
) -> None:
    """Serve the read-only tools and the incidents to an assistant, by MCP over standard input and output."""
    if attach:
        from daemon.mcp.relay import relay

        with suppress(KeyboardInterrupt):
            relay(attach)
        return
    require_sdk()
    from daemon.cli.dispatch import dispatch
    from daemon.mcp.assistant import INSTRUCTIONS, Assistant
    from daemon.mcp.server import serve

    start_logging(logging.ERROR)
    sources = options.Sources(config_file, dsn, None, state_dir)
    config, ask = sources.load(needs_target=True), partial(dispatch, command=sources.command(is_service=False))
    with suppress(KeyboardInterrupt), Assistant(config, ask, free_text=free_text) as assistant:
        serve(assistant.functions(), INSTRUCTIONS)


def require_sdk() -> None:
    if find_spec("mcp") is None:
        raise UsageError("The MCP SDK is not installed: install pgmedic again with its extra, as pgmedic[mcp].")
