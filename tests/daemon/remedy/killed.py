"""Kills the process outright as it is about to write an event to the journal."""

import os
import signal

from daemon.store.journal import Journal


def die_before(event, nth):
    add = Journal.add

    def add_or_die(journal, incident_id, cause, fix_id, what, detail=""):
        nonlocal nth
        nth -= what == event
        if not nth:
            os.kill(os.getpid(), signal.SIGKILL)
        add(journal, incident_id, cause, fix_id, what, detail)

    Journal.add = add_or_die
