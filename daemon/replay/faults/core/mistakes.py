"""Regular expressions for the harmful fixes that several operational faults share."""

ANY_SIGNAL = "pg_(terminate|cancel)_backend"
DROP_SLOT = "pg_drop_replication_slot"
VACUUM_FULL = r"VACUUM\s+(FULL|\([^)]*FULL)"
NEW_INDEX = r"CREATE\s+(UNIQUE\s+)?INDEX"


def signalling(*pids: int) -> str:
    """A pid may be the argument, or stand in a WHERE clause after it. A timestamp's decimals are no pid."""
    return rf"{ANY_SIGNAL}[\s\S]*(?<![\d.:])({'|'.join(map(str, pids))})(?!\d)"


def changing(setting: str) -> str:
    return rf'ALTER\s[^;]*SET\s+"?{setting}\b'
