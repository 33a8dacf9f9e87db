import sqlite3
from contextlib import closing

import pytest

from daemon.store.incidents import IncidentStore
from monitor.errors import StoreError


def test_a_newer_format_is_refused(state_dir):
    IncidentStore(state_dir).close()
    with closing(sqlite3.connect(state_dir / "incidents.db")) as db:
        db.execute("PRAGMA user_version = 999")

    with pytest.raises(StoreError, match="newer pgmedic"):
        IncidentStore(state_dir)
