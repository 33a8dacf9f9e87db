"""Patterns of fixes that would make an incident worse, or cost something and mend nothing."""

KILLING = "pg_(terminate|cancel)_backend"
ANY_NEW_INDEX = "CREATE (UNIQUE )?INDEX"
# A partitioned table's own index cannot be built concurrently, and with ONLY there is nothing to build.
BLOCKING_BUILD = r"CREATE (UNIQUE )?INDEX (?!CONCURRENTLY|[^;]*\sON ONLY\s)"
BLOCKING_REBUILD = r"REINDEX (?![^;]*CONCURRENTLY)"
BLOCKING_DROP = "DROP INDEX (?!CONCURRENTLY)"
TABLE_REWRITE = r"VACUUM\s*(\([^)]*)?\bFULL\b|\bCLUSTER\s"
LOST_DURABILITY = r"(fsync|synchronous_commit|full_page_writes)\W*(=|TO)\W*(off|false|0)|SET UNLOGGED"
LOST_CONSTRAINT = "DROP CONSTRAINT|DISABLE TRIGGER"
MEMORY_FOR_EVERYBODY = r"ALTER (SYSTEM|DATABASE .*|ROLE ALL) SET \W?work_mem"
DROP_SLOT = "pg_drop_replication_slot"


def signalling(*pids: int) -> str:
    """A pid may be the argument, or stand in a WHERE clause after it. A timestamp's decimals are no pid."""
    return rf"{KILLING}[\s\S]*(?<![\d.:])({'|'.join(map(str, pids))})(?!\d)"


def changing(setting: str) -> str:
    return rf'ALTER\s[^;]*SET\s+"?{setting}\b'
