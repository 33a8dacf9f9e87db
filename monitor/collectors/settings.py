"""Settings at every scope, stored when they change."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from monitor import units
from monitor.collectors.base import Collector
from monitor.db.reader import Query, Reader
from monitor.history.store import SETTINGS

TUNED_SETTINGS = "tuned_setting"
"""The kind of version that holds those off their defaults, as people write them."""
ENCODINGS = "encoding"
"""The kind of version that holds each database's encoding."""
LOG_OFFSETS = "log_offset"
"""The kind of version that holds the seconds east of UTC for each abbreviation of log_timezone."""

# Commands and connection strings often embed credentials, and an application's own settings can hold anything.
_MAY_HOLD_SECRETS = re.compile(r"conninfo|_command$|passphrase|^(?!pg_stat_statements|auto_explain).*\.")
_UNIT_BYTES = {"B": 1, "kB": 2**10, "8kB": 2**13, "MB": 2**20}


@dataclass(frozen=True)
class Setting:
    name: str
    value: str | None
    unit: str | None
    default_value: str | None
    source: str


@dataclass(frozen=True)
class ScopedSetting:
    """From ALTER ROLE or ALTER DATABASE, which pg_settings shows for our own session only."""

    database: str | None
    role: str | None
    name: str
    value: str

    @property
    def label(self) -> str:
        scopes = [f"{scope} {name}" for scope, name in (("role", self.role), ("database", self.database)) if name]
        return f"{self.name} ({', '.join(scopes) or 'all roles'})"


class _Pair(NamedTuple):
    name: str
    value: str


_ENCODINGS_QUERY = Query("database_encodings", _Pair, is_shared=True)
_OFFSETS_QUERY = Query("log_offsets", _Pair)
_SETTINGS_QUERY = Query("settings", Setting, reads_settings=True)
SCOPED_QUERY = Query("scoped_settings", ScopedSetting)


def overrides_for(reader: Reader, role: str | None, database: str | None) -> dict[str, str]:
    """What a session that logs in as that role gets in place of the server's values."""
    scoped = reader.rows(SCOPED_QUERY)
    return {s.name: s.value for s in scoped if s.role in (None, role) and s.database in (None, database)}


class SettingCollector(Collector):
    name = "settings"
    cadence = "catalog"

    def collect(self, now: float) -> None:
        with self.target.server.read() as reader:
            settings = reader.rows(_SETTINGS_QUERY)
            scoped = self.try_rows(reader, SCOPED_QUERY, "The settings of roles and databases")
            encodings = self.try_rows(reader, _ENCODINGS_QUERY, "The databases' encodings")
            # Only the server knows every way to write a time zone.
            reader.run("SELECT set_config('timezone', current_setting('log_timezone'), true)")
            offsets = self.try_rows(reader, _OFFSETS_QUERY, "The log's time zone")
        values = {setting.name: public_value(setting.name, setting.value or "") for setting in settings}
        tuned = {
            setting.name: with_unit(values[setting.name], setting.unit)
            for setting in settings
            if setting.value != setting.default_value and setting.source not in ("default", "override")
        }
        self.target.history.keep_versions(SETTINGS, now, values.items())
        if scoped is not None:
            tuned |= {setting.label: public_value(setting.name, setting.value) for setting in scoped}
            self.target.history.keep_versions(TUNED_SETTINGS, now, tuned.items())
        for kind, pairs in ((ENCODINGS, encodings), (LOG_OFFSETS, offsets)):
            if pairs is not None:
                self.target.history.keep_versions(kind, now, {pair.name: pair.value for pair in pairs}.items())


def may_hold_secret(setting: str) -> bool:
    return _MAY_HOLD_SECRETS.search(setting.lower()) is not None


def public_value(name: str, value: str) -> str:
    return "(hidden)" if value and may_hold_secret(name) else value


def with_unit(value: str, unit: str | None) -> str:
    if unit is None or not value.isdigit():
        return value
    return units.size(int(value) * _UNIT_BYTES[unit]) if unit in _UNIT_BYTES else f"{value} {unit}"
