"""The run command."""

import logging
import signal
import time
from contextlib import closing, suppress
from functools import partial
from typing import Annotated

from typer import Option

from daemon.cli import options
from daemon.cli.console import start_logging
from monitor.errors import UsageError

log = logging.getLogger(__name__)


def run(
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help="Default: 127.0.0.1:9876.")] = None,
    apply: options.Apply = None,
    base_url: options.BaseUrl = None,
    model: options.Model = None,
) -> None:
    """Run the service: record, alert, diagnose, notify, and fix what is allowed. SIGHUP reloads the configuration."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there is something to reload.
    from daemon.service.interpreter import tune_for_service
    from daemon.service.supervisor import Supervisor
    from daemon.store.lock import FolderLock

    tune_for_service()
    start_logging(logging.INFO)
    sources = options.Sources(config_file, dsn, admin_dsn, state_dir)
    llm = {"base_url": base_url, "model": model}
    load = partial(sources.load, needs_target=True, server={"listen": listen}, fixes={"apply": apply}, llm=llm)
    config = load()
    supervisor = Supervisor(config, load, sources.command(is_service=True))
    signal.signal(signal.SIGHUP, lambda *_: supervisor.ask_to_reload())
    with suppress(KeyboardInterrupt), closing(FolderLock(config.state_dir)) as lock:
        while not lock.try_take("service"):
            role, pid = lock.holder()
            if role == "service":
                raise UsageError(
                    f"A service (pid {pid}) is already using {config.state_dir}: stop it, or use another --state-dir."
                )
            time.sleep(0.2)
        supervisor.run()
    log.info("Stopped.")
