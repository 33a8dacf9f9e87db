"""A GIN index has a long pending list, or a hash index has one very common value."""

from collections.abc import Iterator
from dataclasses import replace

from psycopg import sql

from diagnosis.causes.findings import Finding, cause
from diagnosis.causes.findings.statements import (
    WEIGH_THE_INDEXES,
    heavy_indexes,
)
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign


@cause(
    knowledge=(
        "Each search of a GIN index reads its whole pending list. Each insert into a hash index walks all the "
        "overflow pages of its value."
    ),
    signals=(Metric.BLOCKS_READ,),
    steps=(
        *WEIGH_THE_INDEXES,
        Step(
            "weigh_index_upkeep",
            ArtifactType.QUERY,
            "Find the index that makes each row costly.",
            Sign.INSERTS_WASTEFULLY,
        ),
    ),
)
def find_inefficient_indexes(observations: Observations) -> Iterator[Finding]:
    for heavy, finding in heavy_indexes(observations):
        name, expect = heavy.index.name, "the query reads far fewer blocks."
        if heavy.method == "gin":
            title = f"merge the pending list of {name}, and keep gin_pending_list_limit small"
            merge = f"SELECT gin_clean_pending_list({sql.Literal(name).as_string()})"
            yield replace(finding, fixes=(by_hand(title, "a burst of writes.", expect, merge),))
        elif heavy.method == "hash":
            title = f"replace {name} with a B-tree index, built concurrently"
            cost = "it reads the table twice, blocking neither reads nor writes."
            yield replace(finding, fixes=(by_hand(title, cost, expect),))
