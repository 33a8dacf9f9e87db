"""Asks a Prometheus server for our metrics, as postgres_exporter and node_exporter have recorded them."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping

from pydantic import BaseModel, ValidationError

from monitor.config import TargetConfig
from monitor.db.credentials import read_token
from monitor.errors import CannotSee, UsageError
from monitor.signals import Metric

TIMEOUT_SECONDS = 5
EXPORTERS, NODES = "exporters", "nodes"
MOUNT_SIZE, MOUNT_FREE, MOUNT_AVAILABLE = "mount_size", "mount_free", "mount_available"


def _rate(*names: str) -> str:
    """Counters have gained a suffix in some versions. The last two samples keep a short burst its height."""
    spellings = (f"irate({name}{suffix}{{LABELS}}[5m])" for name in names for suffix in ("", "_total"))
    return f"sum({' or '.join(spellings)})"


def _cpu(mode: str) -> str:
    return f'avg(irate(node_cpu_seconds_total{{mode="{mode}",LABELS}}[5m]))'


OF_THE_SERVER: dict[str, str] = {
    EXPORTERS: "count(pg_up{LABELS})",
    Metric.SERVER_UP: "min(pg_up{LABELS})",
    Metric.CONNECTIONS: "sum(pg_stat_database_numbackends{LABELS})",
    Metric.CONNECTIONS_USED: "sum(pg_stat_database_numbackends{LABELS}) / (max(pg_settings_max_connections{LABELS})"
    " - max(pg_settings_superuser_reserved_connections{LABELS}))",
    Metric.ACTIVE_SESSIONS: 'sum(pg_stat_activity_count{state="active",LABELS})',
    Metric.IDLE_TRANSACTIONS: 'sum(pg_stat_activity_count{state=~"idle in transaction.*",LABELS})',
    Metric.OLDEST_TRANSACTION: "max(pg_stat_activity_max_tx_duration{LABELS})",
    Metric.COMMITS: _rate("pg_stat_database_xact_commit"),
    Metric.ROLLBACKS: _rate("pg_stat_database_xact_rollback"),
    Metric.ROWS_READ: _rate("pg_stat_database_tup_returned"),
    Metric.ROWS_INSERTED: _rate("pg_stat_database_tup_inserted"),
    Metric.ROWS_UPDATED: _rate("pg_stat_database_tup_updated"),
    Metric.ROWS_DELETED: _rate("pg_stat_database_tup_deleted"),
    Metric.BLOCKS_READ: _rate("pg_stat_database_blks_read"),
    Metric.TEMP_BYTES: _rate("pg_stat_database_temp_bytes"),
    Metric.DEADLOCKS: _rate("pg_stat_database_deadlocks"),
    Metric.RECOVERY_CONFLICTS: _rate("pg_stat_database_conflicts"),
    Metric.FORCED_CHECKPOINTS: _rate("pg_stat_bgwriter_checkpoints_req", "pg_stat_checkpointer_num_requested"),
}
OF_THE_HOST: dict[str, str] = {
    NODES: "count(node_memory_MemTotal_bytes{LABELS})",
    Metric.HOST_CPU: f"1 - {_cpu('idle')} - {_cpu('iowait')}",
    Metric.HOST_IO_WAIT: _cpu("iowait"),
    Metric.HOST_MEMORY: "1 - sum(node_memory_MemAvailable_bytes{LABELS}) / sum(node_memory_MemTotal_bytes{LABELS})",
    Metric.DISK_READ: _rate("node_disk_read_bytes"),
    Metric.DISK_WRITTEN: _rate("node_disk_written_bytes"),
    MOUNT_SIZE: "max by (mountpoint) (node_filesystem_size_bytes{LABELS})",
    MOUNT_FREE: "max by (mountpoint) (node_filesystem_free_bytes{LABELS})",
    MOUNT_AVAILABLE: "max by (mountpoint) (node_filesystem_avail_bytes{LABELS})",
}

Figures = dict[tuple[str, str], float]
"""Of one moment, by their name above and their mount, which is empty for most."""


class _Series(BaseModel):
    metric: dict[str, str]
    values: list[tuple[float, float]]


class _Data(BaseModel):
    result: list[_Series]


class _Answer(BaseModel):
    data: _Data


def read_figures(
    config: TargetConfig, since: float, until: float, step: float, *, server: bool
) -> dict[float, Figures]:
    """The host's always, and the server's if asked. One request carries all the expressions."""
    labels = config.match if config.prometheus_labels is None else config.prometheus_labels
    parts = [(OF_THE_HOST, _host_matchers(config, labels)), *([(OF_THE_SERVER, _matchers(labels))] if server else [])]
    query = " or ".join(
        f'label_replace({expression.replace("LABELS", matchers)}, "figure", "{name}", "", "")'
        for expressions, matchers in parts
        for name, expression in expressions.items()
    )
    figures: dict[float, Figures] = defaultdict(dict)
    for series in _ask(config, {"query": query, "start": since, "end": until, "step": step}).data.result:
        for at, value in series.values:
            if math.isfinite(value):
                figures[at][series.metric.get("figure", ""), series.metric.get("mountpoint", "")] = max(0, value)
    return dict(sorted(figures.items()))


def _matchers(labels: Mapping[str, str]) -> str:
    return ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items())


def _host_matchers(config: TargetConfig, labels: Mapping[str, str]) -> str:
    if config.prometheus_host_labels is not None or "instance" not in labels:
        return _matchers(labels if config.prometheus_host_labels is None else config.prometheus_host_labels)
    host = re.sub(r":\d+$", "", labels["instance"])
    return "instance=~" + json.dumps(f"{re.escape(host)}(:[0-9]+)?")


def _ask(config: TargetConfig, form: Mapping[str, object]) -> _Answer:
    import requests

    assert config.prometheus_url is not None
    url, token_file = config.prometheus_url.get_secret_value().rstrip("/"), config.prometheus_token_file
    try:
        headers = {"Authorization": f"Bearer {read_token(token_file, 'prometheus_token_file')}"} if token_file else {}
        answer = requests.post(f"{url}/api/v1/query_range", form, headers=headers, timeout=TIMEOUT_SECONDS)
        if not answer.ok:
            raise CannotSee(f"it answered with status {answer.status_code}")
        return _Answer.model_validate_json(answer.content)
    except UsageError as error:
        raise CannotSee(str(error).rstrip(".")) from None
    except requests.RequestException:  # Its words can quote the URL's password.
        raise CannotSee("it did not answer") from None
    except ValidationError:
        raise CannotSee("its answer is not Prometheus'") from None
