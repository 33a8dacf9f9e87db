"""Runs the command line, and kills it outright as it is about to journal an event: killed.py EVENT NTH ARGUMENTS."""

import os
import signal
import sys

from daemon.cli import main
from daemon.store.journal import Journal

event, left = sys.argv.pop(1), int(sys.argv.pop(1))
add = Journal.add


def add_or_die(journal, incident_id, cause, fix_id, what, detail=""):
    global left
    left -= what == event
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)
    add(journal, incident_id, cause, fix_id, what, detail)


Journal.add = add_or_die
main()
