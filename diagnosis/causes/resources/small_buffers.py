"""The pages that small queries keep reading do not fit in shared_buffers."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.settings import SettingState
from diagnosis.tools.statements.load_patterns import BufferChurn
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign, wait_signal

AMPLE_SHARE = 0.2
"""Of the memory. Above it, the host is too small, and not the setting."""


@cause(
    knowledge="A low hit ratio alone does no harm. It does when small queries keep replacing the whole cache.",
    signals=(Metric.BLOCKS_READ, wait_signal("IO")),
    steps=(
        Step("inspect_buffer_use", ArtifactType.QUERY, "See how fast the buffers turn over.", Metric.BUFFER_TURNOVER),
        Step("inspect_setting", ArtifactType.SETTING, "See how large they are.", Sign.GOVERNS),
    ),
)
def find_small_buffers(observations: Observations) -> Iterator[Finding]:
    for churn in observations.all(BufferChurn, Metric.BUFFER_TURNOVER):
        if churn.stall and churn.leads_to and (state := observations.about(SettingState, churn.leads_to)):
            host = observations.description.host
            if host and churn.buffer_bytes >= AMPLE_SHARE * host.memory_bytes:
                continue
            raised = [f"ALTER SYSTEM SET shared_buffers = '{host.memory_bytes // 4 // 2**20}MB'"] if host else []
            title = "raise shared_buffers towards a quarter of the memory, and restart"
            yield Finding(
                culprit=state.subject,
                database=None,
                via=churn.subject,
                headline="The working set does not fit in shared_buffers",
                summary=f"{state.spelled_for(None, None)}. {churn.summary}",
                is_confirmed=host is not None,
                impact=churn.stall.statement.load,
                fixes=(
                    by_hand(
                        title,
                        "the restart ends every session.",
                        "reads come from the buffers once they are warm.",
                        *raised,
                    ),
                ),
                avoid="add an index; these queries already read few blocks.",
            )
