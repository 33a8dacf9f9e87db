"""A B-tree index is mostly empty pages, and queries have to read through them."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import Finding, cause
from diagnosis.causes.findings.statements import (
    WEIGH_THE_INDEXES,
    heavy_indexes,
)
from diagnosis.fixes.fix import by_hand
from diagnosis.tools.observations import Observations
from monitor.signals import Metric


@cause(
    knowledge="Vacuum removes an index's dead entries, but does not merge the pages that they leave nearly empty.",
    signals=(Metric.BLOCKS_READ,),
    steps=WEIGH_THE_INDEXES,
)
def find_bloated_indexes(observations: Observations) -> Iterator[Finding]:
    for heavy, finding in heavy_indexes(observations):
        if heavy.method == "btree":
            name, cost = heavy.index.name, "it reads the table twice, blocking neither reads nor writes."
            fix = by_hand(f"rebuild {name}", cost, "queries read fewer blocks.", f"REINDEX INDEX CONCURRENTLY {name}")
            yield replace(finding, headline=f"The index {name} is bloated", fixes=(fix,))
