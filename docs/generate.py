"""`make docs`: writes the pages that list what is in the code, and the files of deploy/ that init also writes."""

import inspect
from functools import partial
from pathlib import Path

from daemon.setup.clusters import LocalCluster
from daemon.setup.files import NAMES, setup_files, target_for
from diagnosis.causes.findings import CauseKind, cause_kinds, cause_modules
from monitor import units
from monitor.alerting.rules import DEFAULT_RULES, Rule
from monitor.signals import DATA_METRICS, Metric, Sign

_MODULES = {id(module.KIND): module for module in cause_modules()}
_GENERATED = "`make docs` writes this page from the code."


def _table(headings: list[str], rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows)]


def _cause_row(kind: CauseKind) -> list[str]:
    signals = set(kind.chunk.signals)
    signals |= {Metric.SLOW_STATEMENT_LOAD} if Sign.SPENDS_TIME in signals else set()
    signals |= set(DATA_METRICS) if Sign.DOUBTED in signals else set()
    return [
        f"`{kind.name}`",
        f"{inspect.getdoc(_MODULES[id(kind)])} {kind.chunk.content}",
        ", ".join(rule.name for rule in DEFAULT_RULES if rule.metric in signals),
        ", ".join(dict.fromkeys(f"`{step.tool}`" for step in kind.chunk.steps)),
        ", ".join(kind.explains),
    ]


def causes_page() -> str:
    kinds = sorted(cause_kinds(), key=lambda kind: (kind.name == "other", kind.name))
    return "\n".join(
        [
            "# Causes",
            "",
            "Each row is a `kind` that an incident's cause can have. Those named `other` are the general moves, for",
            "incidents that fit no kind. Where a kind and one that it explains are found through the same statement or",
            f"object, only the first is reported. {_GENERATED}",
            "",
            *_table(["Kind", "What it is", "[Rules](rules.md)", "Tools", "Explains"], list(map(_cause_row, kinds))),
            "",
        ]
    )


def _rule_row(rule: Rule) -> list[str]:
    line = f"> {round(rule.above, 3)}" if rule.above is not None else f"< {rule.below}"
    return [rule.name, f"`{rule.metric}` {line}", units.duration(rule.hold) if rule.hold else "", rule.severity]


def rules_page() -> str:
    return "\n".join(
        [
            "# Default rules and metrics",
            "",
            f"[Configuration](configuration.md#rules) says how to change or add a rule. {_GENERATED}",
            "",
            *_table(["Rule", "Holds when", "For", "Severity"], list(map(_rule_row, DEFAULT_RULES))),
            "",
            "`/metrics` has each metric under the prefix `pgmedic_`. Rules name it without the prefix.",
            "",
            *_table(["Metric", "Meaning"], [[f"`{metric}`", metric.meaning] for metric in Metric]),
            "",
        ]
    )


def deployed(name: str) -> str:
    return setup_files([target_for(LocalCluster("main", 5432, "/var/run/postgresql"))], ["/usr/local/bin/pgmedic"])[
        name
    ]


PAGES = {Path(__file__).with_name("causes.md"): causes_page, Path(__file__).with_name("rules.md"): rules_page}
PAGES |= {Path(__file__).parent.with_name("deploy") / name: partial(deployed, name) for name in NAMES}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
