"""Decides whether a repair's values are proven. Values that are only plausible, or within bounds, are not."""

from dataclasses import replace

from diagnosis.wrong_data.fixes.plan import SECONDS, RepairPlan
from diagnosis.wrong_data.losses import all_pass, nudged
from profiler.data.corrections.intact_copies import MIN_AGREEING
from profiler.data.corrections.suspicions import RowChange
from profiler.data.profiles.table_profile import TableProfile
from profiler.data.sampling.samples import identity_sql, plain_value


def values_are_proved(plan: RepairPlan, change: RowChange) -> bool:
    """Proof is another column or table, the healthy snapshot, or a check that fails with slightly different values."""
    variant, healthy = plan.trial.variant, plan.pipeline.healthy(change.table.name)
    if variant and variant.is_proved:
        return True
    return bool(
        healthy and healthy.profile and _matches_snapshot(plan, change, healthy.profile)
    ) or _checks_need_exact_values(plan, change)


def _matches_snapshot(plan: RepairPlan, change: RowChange, profile: TableProfile) -> bool:
    """A snapshot keeps only some rows. They count as proof for the other rows that the same transaction wrote."""
    table, hasher = change.table, plan.lineage.target.history.hasher
    fields = [table.columns[name] for name in change.values if name in profile.kept and name not in profile.hashed]
    if not fields or not profile.identities:
        return False
    held = dict(zip(profile.identities, zip(*(profile.kept[field.name] for field in fields), strict=True), strict=True))
    corrected = (plain_value(field, f"(({change.values[field.name]})::{field.type})") for field in fields)
    rows = plan.lineage.reader.own(
        f"SELECT {identity_sql(table)}, t.xmin::text, {', '.join(corrected)} FROM {change.source} "
        f"WHERE {change.where} LIMIT {plan.lineage.target.data.max_repair_rows + 1}",
        seconds=SECONDS,
    )
    kept = [(writer, tuple(new) == held[mark]) for key, writer, *new in rows if (mark := hasher.hash(key)) in held]
    is_agreed = len(kept) >= min(len(rows), MIN_AGREEING) and all(agrees for _, agrees in kept)
    return is_agreed and {writer for _, writer, *_ in rows} == {writer for writer, _ in kept}


def _checks_need_exact_values(plan: RepairPlan, change: RowChange) -> bool:
    checks = [symptom.check for symptom in plan.trial.cleared]

    def is_noticed(sign: str) -> bool:
        fields = change.table.columns
        off = {name: nudged(value, fields[name], sign) or value for name, value in change.values.items()}
        return not all_pass(plan.pipeline, checks, plan.trial.substitution | replace(change, values=off).substitution)

    return all(map(is_noticed, "+-"))
