"""The fixing role's connection, for a test of one action."""

import threading

from daemon.remedy.admin import Errand, open_admin


def admin_of(runtime, database=None):
    caretaker = runtime.caretakers["prod"]
    caretaker.watcher.collect()
    errand = Errand(caretaker.watcher, caretaker.remedy.guards, threading.Event(), print, print, is_unasked=False)
    return open_admin(runtime.config.targets[0].admin_login(), database, errand)
