"""PostgreSQL's operational errors: what each means, its remedy, and the probe that finds this server's facts."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from monitor.db.reader import Reader
from monitor.errors import QueryFailed
from monitor.logs.parse import LogEntry
from profiler.failures import (
    columns,
    constraints,
    decoding,
    indexes,
    lock_table,
    partitions,
    privileges,
    serialization,
    server,
)
from profiler.failures.explanation import CLIENT_WORK, Explanation, Remedy
from profiler.failures.failure import Failure, NotFound


@dataclass(frozen=True)
class KnownError:
    pattern: str
    """For the start of the message. The groups `table`, `name` and `type` are for the probe."""
    meaning: str
    remedy: str
    probe: Callable[[Failure], Explanation] | None = None
    cost: str = CLIENT_WORK


_TABLE, _NAME = '"(?P<table>.*?)"', '"(?P<name>.*?)"'
_DENIED, _GRANT = "the role lacks a privilege", "ask the owner to grant the role that one privilege, and no more"
_MATCH = "update the code that uses the old name, or roll back the deploy or the migration"
_WIDEN = "have the client check its values, or widen the column or cast the expression if they are right"

KNOWN_ERRORS = (
    KnownError(f"update or delete on table .* foreign key constraint {_NAME} on table {_TABLE}",
        "a foreign key refuses the change", "delete the referring rows first", constraints.referenced_row),
    KnownError(f"insert or update on table {_TABLE} violates foreign key constraint {_NAME}",
        "the row's parent is missing or not committed yet", "commit the parent first", constraints.missing_parent),
    KnownError(f"duplicate key value violates unique constraint {_NAME}", "the same key is written twice",
        "give the INSERT an ON CONFLICT clause; a SELECT before it leaves a race", indexes.duplicate_key),
    KnownError("conflicting key value violates exclusion", "the row overlaps one that exists",
        "have the client handle the conflict, or add ON CONFLICT DO NOTHING"),
    KnownError(f"null value in column {_NAME} of relation {_TABLE}", "a required column gets no value",
        "have the client send a value, or DEFAULT, in place of NULL", columns.null_value),
    KnownError(f"new row for relation {_TABLE} violates check constraint {_NAME}", "the rows break a CHECK",
        "correct the client's values, or ask the owner whether the check is too strict", constraints.failed_check),
    KnownError("cached plan must not change result type",
        "sessions prepared the statement before its result's columns changed",
        "recycle the pool's older connections, or run DEALLOCATE ALL in each; name the columns in place of *",
        columns.changed_result, "the clients reconnect, and prepare their statements again."),
    KnownError("type of parameter .* does not match that when preparing the plan",
        "sessions compiled the function before a column's type changed, and keep that plan",
        "run CREATE OR REPLACE FUNCTION with its present definition, or recycle the pool's older connections",
        cost="each session compiles it again."),
    KnownError("(unnamed )?prepared statement .*(already exists|does not exist)",
        "the session does not have the statements that the driver has prepared",
        "turn off the driver's prepared statements or, behind PgBouncer 1.21 or later, set max_prepared_statements",
        server.lost_statement),
    KnownError(f"index row (size .* for index {_NAME}|requires|size)", "a value is too large for an index entry",
        "index a hash of the value, such as md5(), in place of the value, or shorten it", indexes.oversized_entry),
    KnownError(r"value too long for type (?P<type>character.*?\))", "a value is longer than its type allows",
        _WIDEN, columns.too_narrow),
    KnownError('(?=.*out of range)(value ".*" is out of range for type )?(?P<type>integer|smallint)',
        "a number is too large for its type", _WIDEN, columns.too_narrow),
    KnownError("numeric field overflow", "a number has more digits than its type allows", _WIDEN, columns.too_narrow),
    KnownError(f"cannot (update|delete from) table {_TABLE} because it does not have a replica identity",
        "a subscriber could not tell which row changed", "give the table a primary key or a replica identity",
        indexes.no_replica_identity),
    KnownError("there is no unique or exclusion constraint matching|ON CONFLICT does not support deferrable",
        "ON CONFLICT finds no index that it can use", "make its columns those of a unique index", indexes.no_arbiter),
    KnownError("(ON CONFLICT DO UPDATE|MERGE) command cannot affect row a second time",
        "one statement's input holds the same key twice",
        "keep one row for each key in the batch, as with SELECT DISTINCT ON (the key)"),
    KnownError(f"no partition of relation {_TABLE}", "no partition takes the row",
        "create the partition that the new rows belong in, if their key is right", partitions.no_partition),
    KnownError("updated partition constraint for default partition",
        "the default partition already holds rows of the new partition's range",
        "in one transaction, move those rows to a new table and attach it as the partition",
        cost="the default partition is locked and scanned meanwhile."),
    KnownError("permission denied for (table|view|materialized view|foreign table) (?P<table>.*)",
        _DENIED, _GRANT, privileges.denied_table),
    KnownError("permission denied for sequence (?P<table>.*)", _DENIED, _GRANT, privileges.denied_sequence),
    KnownError("permission denied for schema (?P<name>.*)", _DENIED, _GRANT, privileges.denied_schema),
    KnownError("permission denied for (function|procedure) (?P<name>.*)", _DENIED, _GRANT, privileges.denied_function),
    KnownError("permission denied", _DENIED, _GRANT),
    KnownError("must be owner of ((table|view|materialized view|relation|sequence|index) (?P<table>.*))?",
        "only the owner may do that, and no grant allows it",
        "run it as the owner, or through a SECURITY DEFINER function of the owner's", privileges.not_owner),
    KnownError(f"(new|target) row violates row-level security policy.* for table {_TABLE}",
        "no policy lets this role write the row",
        "have the client set what the policy reads, in each transaction, or ask the owner for a policy",
        privileges.refusing_policy),
    KnownError(f"infinite recursion detected in policy for relation {_TABLE}", "a policy invokes itself",
        "move the policy's subquery into a SECURITY DEFINER function of the table's owner",
        privileges.recursive_policy, "that function bypasses row security, so the owner must review it."),
    KnownError("stack depth limit exceeded", "code calls itself without end, or an expression is nested too deeply",
        "end the recursion: give a trigger WHEN (pg_trigger_depth() = 0), or set NEW in a BEFORE trigger"),
    KnownError(f"publication {_NAME} does not exist", "the publication cannot be found",
        "correct its name, or create it", decoding.missing_publication),
    KnownError("out of shared memory", "the table of locks, or of SERIALIZABLE's predicate locks, is full",
        "touch fewer tables and partitions in a transaction, or raise the setting that the log's HINT names",
        lock_table.full_lock_table, "either setting needs a restart, and max_locks_per_transaction on standbys first."),
    KnownError("terminating walsender process due to replication timeout",
        "a replication client sent no status update within wal_sender_timeout, as when it is busy with one large "
        "transaction, which it then starts again",
        "raise wal_sender_timeout until the client has caught up, and have it send status updates while it works",
        server.silent_receiver, "a receiver that is really gone is noticed that much later."),
    KnownError("could not fork|out of file descriptors", "the server has reached a limit of the operating system",
        "lower the number of connections, or raise the service's limit on processes, open files or memory",
        cost="work on the host, and perhaps a restart."),
    KnownError("could not accept|SSL error", "connections fail before they log in",
        "check the server's certificate, and the clients' TLS settings", cost="work on the host or in the client."),
    KnownError("canceling statement due to statement timeout", "it takes longer than its statement_timeout allows",
        "do its work in smaller steps, or give it a longer statement_timeout: each retry starts from the beginning"),
    KnownError("payload string too long", "a NOTIFY payload must be under 8000 bytes",
        "send only the row's key, and let the listener read the row"),
    KnownError("too many notifications in the NOTIFY queue", "a listener in an open transaction holds the queue",
        "end the transaction of the listener that the log's warnings name", cost="its work is rolled back."),
    KnownError("string is too long for tsvector", "a tsvector holds 1 MB at most",
        "pass to_tsvector only the start of the text, with left()", cost="the rest is not searched: ask the owner."),
    KnownError("tables can have at most", "dropped columns count toward the limit of 1600",
        "copy the rows to a new table and swap, and stop adding and dropping columns; VACUUM FULL frees none",
        columns.too_many_columns, "writes must stop during the copy."),
    KnownError("row is too big", "a row must fit in a page, even after its long values are moved out",
        "split the table, or let more columns be moved out with SET STORAGE EXTENDED", columns.too_many_columns),
    KnownError(f"materialized view {_TABLE} has not been populated|CONCURRENTLY cannot be used when the mat",
        "the view was created or emptied WITH NO DATA", "refresh it once without CONCURRENTLY", server.unpopulated),
    KnownError(r'cannot refresh materialized view "(.*?\.)?(?P<table>.*)" concurrently',
        "a concurrent refresh matches rows by a unique index",
        "build one with CREATE UNIQUE INDEX CONCURRENTLY, on the view's key", indexes.no_key_for_refresh),
    KnownError("invalid input value for enum (?P<name>.*?): ", "the client sends a label that the enum lacks",
        "add the label with ALTER TYPE … ADD VALUE, or correct the client", server.missing_label),
    KnownError("invalid byte sequence .*: 0x00|unsupported Unicode escape sequence|null character not permitted",
        "text and jsonb cannot hold a NUL character", "strip NULs in the client, or store the value as bytea"),
    KnownError("invalid byte sequence|character with byte sequence", "the text is not valid in the encoding",
        "set client_encoding to what the client really sends, or convert the text first"),
    KnownError(r"(function|procedure) (?P<name>.*?)\(.* is not unique", "several overloads fit the call",
        "cast the arguments, or have the owner remove the overload that is left over", server.overloads),
    KnownError(r"(function|procedure) (?P<name>.*?)\(.* does not exist",
        "no function on the search_path takes those arguments",
        "match the call to its schema and argument types, or create the function or its extension", server.overloads),
    KnownError("operator (does not exist|is not unique)|column .* is of type",
        "the two types do not match, or the operator's extension is off the search_path",
        "bind or cast the parameter as the column's type; a cast of the column defeats its index"),
    KnownError(r'could not (access file "\$libdir|load library|find function)',
        "an extension's library is missing, or of another version",
        "install its package for this major version, then run ALTER EXTENSION … UPDATE", cost="work on the host."),
    KnownError("no schema has been selected", "no schema on the search_path exists and may be used",
        "name the schema, or correct the role's search_path"),
    KnownError(f"relation {_NAME} does not exist", "the code and the schema differ", _MATCH, server.missing_relation),
    KnownError(f"column .*?( of relation {_TABLE})? does not exist|record .* has no field",
        "the code uses a column that the table lacks", _MATCH, server.missing_column),
    KnownError("more than one row returned by a subquery|query returned more than one row",
        "a lookup that expects one row finds several",
        "have the owner resolve the duplicates and add a unique index, or use IN, or ORDER BY with LIMIT 1"),
    KnownError("could not serialize access due to read/write", "SERIALIZABLE transactions write what others have read",
        "retry the whole transaction on SQLSTATE 40001, and keep it short", serialization.wide_reads),
    KnownError("could not serialize access", "above READ COMMITTED, no row can be taken that changed since BEGIN",
        "retry the whole transaction on SQLSTATE 40001, and keep it short", serialization.stale_claims),
    KnownError("cannot execute .* (in a read-only transaction|during recovery)",
        "the session is on a standby, or is set to read only",
        "send writes to the primary (target_session_attrs=read-write), in a session that is not read-only",
        server.read_only_session),
    KnownError("too many range table entries|bind message (has|supplies)|target lists can have|cannot pass more than",
        "the statement has too many parts, or not as many parameters as were sent",
        "send smaller batches, or one array with = ANY or unnest(); filter a partitioned table by its key"),
    KnownError("temporary file size exceeds", "the statement spills more than temp_file_limit allows",
        "make it sort or join fewer rows, or raise the limit for its role only, if the disk has room"),
    KnownError("out of memory|invalid memory alloc request", "memory ran out, or one value would pass 1 GB",
        "fetch or aggregate in smaller pieces, and lower work_mem for that role"),
    KnownError("could not connect to server|user mapping not found|password (or .* )?is required",
        "a foreign server cannot be reached or logged in to",
        "check that it is up, then correct ALTER SERVER … OPTIONS or the user mapping"),
    KnownError("division by zero", "a divisor is zero", "divide by NULLIF(the divisor, 0), if NULL is right there"),
    KnownError("invalid input syntax", "a value cannot be read as its type",
        "have the client check its values, and send NULL in place of an empty string"),
    KnownError(".*authentication failed", "the client's credentials are refused",
        "give that client its current password"),
    KnownError(".*does not exist", "the code and the schema differ", _MATCH),
)  # fmt: skip
_UNKNOWN = Remedy("read the error's DETAIL, HINT and CONTEXT in the server's log, and correct what they name")


def _known(entry: LogEntry) -> tuple[KnownError | None, dict[str, str]]:
    message = re.sub(r" at character \d+$", "", entry.message)
    for known in KNOWN_ERRORS:
        if found := re.match(known.pattern, message):
            return known, {name: part for name, part in found.groupdict().items() if part}
    return None, {}


def is_known(entry: LogEntry) -> bool:
    return _known(entry)[0] is not None


def in_general(entry: LogEntry) -> Explanation:
    """What the message alone tells."""
    known, _ = _known(entry)
    return Explanation((known.meaning,), (Remedy(known.remedy, known.cost),)) if known else Explanation((), (_UNKNOWN,))


def explain(reader: Reader, entry: LogEntry, roles: tuple[str, ...]) -> Explanation:
    (known, parts), general, found = _known(entry), in_general(entry), Explanation(())
    failure, place = Failure(reader, entry, roles, parts), list[str]()
    if work := entry.autovacuum_work:
        place.append(f"autovacuum never finishes its {work}")
    with suppress(NotFound, QueryFailed), reader.attempt():
        if code := failure.code:
            trigger = f", which the trigger {code.triggers[0]} runs" if code.triggers else ""
            place.append(f"{'it' if work else 'the statement'} fails inside {code.signature}{trigger}")
        if known and known.probe:
            found = known.probe(failure)
    meaning = () if found.replaces_meaning else general.chain
    return replace(found, chain=(*place, *meaning, *found.chain), remedies=found.remedies or general.remedies)
