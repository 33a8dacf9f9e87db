"""The fixing role's connection, for a test of one action."""

import threading
from pathlib import Path

from daemon.remedy.admin import FixControls, open_admin


def install_fixing_role(db):
    script = (Path(__file__).parents[3] / "deploy/fixing-role.sql").read_text()
    db.run(script.replace("pgmedic_fixer", "fixer"), role="postgres")


def admin_of(runtime, database=None):
    handler = runtime.handlers["prod"]
    handler.watcher.collect()
    controls = FixControls(handler.watcher, handler.remedy.guards, threading.Event(), print, print, is_automatic=False)
    return open_admin(runtime.config.targets[0].admin_login(), database, controls)
