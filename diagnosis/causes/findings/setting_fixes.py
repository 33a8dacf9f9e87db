"""Fixes that change a setting. Where a tool or a provider manages the settings, they give its command."""

import json
import re
import shlex
from dataclasses import replace

from psycopg import sql

from diagnosis.fixes.actions.base import Audience
from diagnosis.fixes.actions.settings import SetSetting, SizeRange
from diagnosis.fixes.fix import Fix
from diagnosis.tools.resources.settings import ServerSetting, SettingState
from monitor.collectors.base import Target
from monitor.config import Manager, TargetConfig
from monitor.providers import PROVIDERS
from monitor.workload.protection import protects_data

# Their values are lists, which one literal does not give back.
_LISTS = ("search_path", "temp_tablespaces", "_libraries")
_MANAGERS = {name: provider.title for name, provider in PROVIDERS.items()} | {
    "patroni": "Patroni",
    "cloudnativepg": "CloudNativePG",
    "other": "another tool",
}
_NOTES = {
    "aurora": " An instance's own parameter group overrides the cluster's.",
    "cloudsql": " The command drops every flag that it does not list, so put the others in place of EXISTING_FLAGS.",
}
_OF_SUPABASES_CLI = (
    "effective_cache_size", "logical_decoding_work_mem", "maintenance_work_mem", "max_connections",
    "max_locks_per_transaction", "max_parallel_maintenance_workers", "max_parallel_workers",
    "max_parallel_workers_per_gather", "max_replication_slots", "max_slot_wal_keep_size", "max_standby_archive_delay",
    "max_standby_streaming_delay", "max_wal_senders", "max_wal_size", "max_worker_processes",
    "session_replication_role", "shared_buffers", "statement_timeout", "track_activity_query_size",
    "track_commit_timestamp", "wal_keep_size", "wal_sender_timeout", "work_mem",
)  # fmt: skip
# Amazon takes a boolean as 0 or 1. These are not booleans, though they can be on or off.
_ENUMS = (
    "synchronous_commit", "wal_compression", "huge_pages", "constraint_exclusion", "compute_query_id",
    "force_parallel_mode", "debug_parallel_query",
)  # fmt: skip


def restoring(state: SettingState, role: str | None, database: str | None) -> SetSetting:
    """In the scope that gives those sessions their value: what it was before, if that is on record."""
    name, server = state.subject.name, state.on_server
    if override := state.override_for(role, database):
        scope = Audience(override.role, override.database)
        return SetSetting(name=name, scope=scope, value=state.earlier.get(override.label), was=override.value)
    value = state.earlier.get(name)
    if value is None and not (server.file or "").endswith("postgresql.auto.conf"):
        value = server.default_value
    return changing_server(state, value).model_copy(update={"shown": value})


def tuning_server(state: SettingState, sizes: SizeRange) -> SetSetting:
    return changing_server(state, None).model_copy(update={"knob": sizes}).at(sizes.estimate)


def tuning_role(state: SettingState, role: str, database: str | None, sizes: SizeRange) -> SetSetting:
    override = state.override_for(role, database)
    own = override if override and override.role else None
    scope, was = Audience(role, own.database if own else None), own.value if own else None
    return SetSetting(name=state.subject.name, scope=scope, value=None, was=was, knob=sizes).at(sizes.estimate)


def changing_server(state: SettingState, value: str | None) -> SetSetting:
    server = state.on_server
    was = server.value if server.is_from_alter_system else None
    return SetSetting(name=server.name, scope=None, value=value, was=was, shown_before=server.value)


def setting_fix(action: SetSetting, state: SettingState, target: Target, title: str, cost: str, expect: str) -> Fix:
    fix, server = Fix(action, "approval", title, cost, expect), state.on_server
    if action.scope is None and (manager := target.managed_by) != "none":
        value = action.shown or server.default_value or ""
        fix = replace(fix, action=action.model_copy(update={"is_managed": True}), risk="manual")
        if manager == "neon" or (manager == "supabase" and action.name not in _OF_SUPABASES_CLI):
            return _for_the_database(fix, server.context, _MANAGERS[manager], action.name, value)
        command, notes = (
            _command(manager, action.name, value, needs_restart=server.context == "postmaster"),
            _NOTES.get(manager, ""),
        )
        if manager == "patroni":
            command, notes = _patronictl(target.config, server, value)
        return replace(
            fix,
            title=f"{title}, through {_MANAGERS[manager]}, which manages the server's settings",
            cost=cost + notes,
            command=command,
        )
    if protects_data(action.name):
        return fix.as_advice("it affects durability, backups or replication")
    if server.context == "postmaster" or (action.scope is None and server.source == "command line"):
        return fix.as_advice("it needs a restart")
    if action.name.endswith(_LISTS):
        return fix.as_advice("its value is a list")
    return fix


def _for_the_database(fix: Fix, context: str, provider: str, name: str, value: str) -> Fix:
    """Where a customer cannot change it for the server."""
    if context != "user":
        return replace(fix, title=f"ask {provider}'s support to {fix.title}")
    change = f"ALTER DATABASE DATABASE_NAME SET {name} = {sql.quote(value)}"
    return replace(
        fix,
        title=f"{fix.title}, for each database, since {provider} manages the server's settings",
        expect=f"{fix.expect} Sessions get the change when they reconnect.",
        command=f"psql CONNECTION_STRING -c {shlex.quote(change)}",
    )


def _patronictl(config: TargetConfig, setting: ServerSetting, value: str) -> tuple[str, str]:
    """The command, and what else the reader must know. It reads the value as YAML, and asks unless it is forced."""
    is_plain = re.fullmatch(r"[a-zA-Z][\w.]*|0|-?[1-9]\d*[a-zA-Z]*|\d+\.\d+", value) and value.lower() != "null"
    file = ["-c", str(config.patroni_config)] if config.patroni_config else []
    change = f"{setting.name}={value if is_plain else json.dumps(value)}"
    notes = " It applies to every member."
    if not file:
        notes += " Unless patronictl has a default configuration there, put -c and Patroni's file before edit-config."
    if (setting.file or "").endswith("postgresql.auto.conf"):
        notes += f" ALTER SYSTEM overrides Patroni, so also run ALTER SYSTEM RESET {setting.name} here, and reload."
    return shlex.join(["patronictl", *file, "edit-config", "--pg", change, "--force"]), notes


def _command(manager: Manager, name: str, value: str, *, needs_restart: bool) -> str | None:
    """The words in capitals are for the reader to fill in."""
    patch = json.dumps({"spec": {"postgresql": {"parameters": {name: value}}}})
    number = value if name in _ENUMS else {"on": "1", "off": "0"}.get(value, value)
    parameter = (
        f"ParameterName={name},ParameterValue={number},ApplyMethod={'pending-reboot' if needs_restart else 'immediate'}"
    )
    restart = "" if needs_restart else " --no-restart"
    commands: dict[Manager, tuple[str, ...]] = {
        "cloudnativepg": ("kubectl patch clusters.postgresql.cnpg.io CLUSTER --type merge --patch", patch),
        "rds": ("aws rds modify-db-parameter-group --db-parameter-group-name GROUP --parameters", parameter),
        "aurora": (
            "aws rds modify-db-cluster-parameter-group --db-cluster-parameter-group-name GROUP --parameters",
            parameter,
        ),
        "supabase": (
            f"supabase --experimental --project-ref PROJECT postgres-config update{restart} --config",
            f"{name}={value}",
        ),
        "cloudsql": ("gcloud sql instances patch INSTANCE", f"--database-flags=EXISTING_FLAGS,{name}={value}"),
        "azure": (f"az postgres flexible-server parameter set -g GROUP -s SERVER --name {name} --value", value),
    }
    if manager not in commands:
        return None
    start, argument = commands[manager]
    return f"{start} {shlex.quote(argument)}"
