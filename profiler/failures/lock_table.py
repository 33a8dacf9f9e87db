"""What fills the server's table of locks."""

from typing import NamedTuple

from monitor.artifacts import Artifact, ArtifactType
from monitor.db.reader import Query
from profiler.failures.explanation import Explanation, Remedy, because
from profiler.failures.failure import Failure

MANY_LOCKS = 5
"""Times max_locks_per_transaction, which is what the table has room for in each session."""


class _Holder(NamedTuple):
    pid: int
    client: str
    is_predicate: bool
    type: str
    locks: int
    total: int


_HOLDER_QUERY = Query("lock_holder", _Holder)
_BY_TYPE = {
    "transactionid": (
        "on its own transaction ids, one for each savepoint that wrote and was not released",
        "RELEASE each savepoint, also after a ROLLBACK TO it, or commit in smaller batches",
    ),
    "advisory": ("of the advisory kind", "release each advisory lock when its work is done, or take fewer at once"),
    "relation": ("on tables and indexes", "touch fewer tables and partitions in one transaction"),
    "object": ("on objects that it creates or drops", "create and drop fewer objects in one transaction"),
}
_PREDICATE = ("for SERIALIZABLE", "keep SERIALIZABLE transactions short, or raise max_pred_locks_per_transaction")


def full_lock_table(failure: Failure) -> Explanation:
    """The hint that tells the two tables apart is not kept, so without a holder both settings are given."""
    limits = {name: failure.setting(name) for name in ("max_locks_per_transaction", "max_pred_locks_per_transaction")}
    stated = ", and ".join(f"{name} is {value}" for name, value in limits.items())
    counts = [(len(failure.facts_of(one).bounds), one.qualified_name) for one in failure.relations if one.kind == "p"]
    if counts:
        count, table = max(counts)
        return because(f"the statement can lock all {count:,} partitions of {table} and their indexes, while {stated}")
    for holder in failure.reader.rows(_HOLDER_QUERY):
        is_many = holder.locks >= max(holder.total / 3, MANY_LOCKS * int(limits["max_locks_per_transaction"]))
        if is_many and (found := _PREDICATE if holder.is_predicate else _BY_TYPE.get(holder.type)):
            reason = f"{holder.client} (pid {holder.pid}) holds {holder.locks:,} locks {found[0]}"
            remedy = Remedy(f"in {holder.client}, {found[1]}")
            return Explanation((reason,), (remedy,), Artifact(ArtifactType.CLIENT, holder.client))
    return because(stated)
