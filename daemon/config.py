"""Loads the configuration, and says in one sentence what is wrong with it."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, get_args
from urllib.parse import quote

from pydantic import BaseModel, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from daemon.notifications.config import NotificationConfig
from daemon.remedy.config import FixesConfig
from daemon.silences.selectors import Expected
from daemon.silences.weekly_window import Day
from diagnosis.config import LlmConfig, SearchConfig
from monitor.alerting.alerts import MAX_LABEL_LENGTH
from monitor.alerting.rules import configured_rules
from monitor.collectors.base import Target
from monitor.config import DataConfig, Dsn, HistoryConfig, Interval, MonitorConfig, RuleConfig, Section, TargetConfig
from monitor.data.dbt.files import DbtFiles
from monitor.db.connection import Server
from monitor.db.credentials import Login, read_text
from monitor.db.dsn import role_of
from monitor.errors import UsageError
from monitor.history.store import History, HistoryFile
from webhook.config import ServerConfig


class TargetSection(TargetConfig):
    admin_dsn: Dsn | None = None
    admin_password_file: Path | None = None
    admin_password_command: str | None = None

    @model_validator(mode="after")
    def _has_one_source_for_each_password(self) -> Self:
        if (self.password_file and self.password_command) or (self.admin_password_file and self.admin_password_command):
            raise ValueError("give either a password file or a password command, not both")
        return self

    @model_validator(mode="after")
    def _has_one_source_for_the_log(self) -> Self:
        if sum(map(bool, (self.log_path, self.log_command, self.log_fdw))) > 1:
            raise ValueError("give only one of log_path, log_command and log_fdw")
        return self

    @model_validator(mode="after")
    def _has_prometheus_labels(self) -> Self:
        if self.prometheus_url and not (self.prometheus_labels or self.match):
            raise ValueError('with prometheus_url, give prometheus_labels, such as { instance = "db1:9187" }')
        return self

    def login(self) -> Login:
        return Login(self.dsn, self.password_file, self.password_command)

    def admin_login(self) -> Login | None:
        if self.admin_dsn is None:
            return None
        return Login(self.admin_dsn, self.admin_password_file, self.admin_password_command, "admin_")

    def for_watching(self) -> TargetConfig:
        """Without the fixing role, which only daemon/remedy may use."""
        return TargetConfig.model_construct(**{name: getattr(self, name) for name in TargetConfig.model_fields})


def default_state_dir() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "pgmedic").expanduser()


def _require_label_length(what: str, names: Iterable[str]) -> None:
    """These names become labels of pgmedic's own alerts, and the webhook refuses longer labels."""
    if any(len(name) > MAX_LABEL_LENGTH for name in names):
        raise ValueError(f"{what} has a name of over {MAX_LABEL_LENGTH:,} characters; shorten it")


class CheckupConfig(Section):
    daily: bool = True
    time_limit: Interval = 300
    """For the daily run on one target. Somebody who asks for a check-up waits less."""
    digest_day: Day = "mon"


class Config(Section):
    state_dir: Path = Field(default_factory=default_state_dir)
    user: str | None = None
    """Commands run by root switch to this user, so they log in and own files as the service does."""
    server: ServerConfig = ServerConfig()
    fixes: FixesConfig = FixesConfig()
    llm: LlmConfig | None = None
    monitor: MonitorConfig = MonitorConfig()
    data: DataConfig = DataConfig()
    history: HistoryConfig = HistoryConfig()
    checkup: CheckupConfig = CheckupConfig()
    search: SearchConfig = SearchConfig()
    rules: dict[str, RuleConfig] = Field(default_factory=dict)
    notifications: tuple[NotificationConfig, ...] = ()
    expected: tuple[Expected, ...] = ()
    targets: tuple[TargetSection, ...] = ()

    @field_validator("rules")
    @classmethod
    def _rules_are_valid(cls, rules: dict[str, RuleConfig]) -> dict[str, RuleConfig]:
        configured_rules(rules)
        _require_label_length("a rule", rules)
        return rules

    @field_validator("targets")
    @classmethod
    def _names_are_unique(cls, targets: tuple[TargetSection, ...]) -> tuple[TargetSection, ...]:
        if len({target.name for target in targets}) < len(targets):
            raise ValueError("two targets have the same name; rename one")
        _require_label_length("a target", [target.name for target in targets])
        return targets

    def target_named(self, name: str | None, how: str = "--target") -> TargetSection:
        """The name is optional when there is only one target."""
        chosen = [target for target in self.targets if name in (None, target.name)]
        if len(chosen) != 1:
            raise UsageError(f"Choose a target: give {how} with one of {', '.join(t.name for t in self.targets)}.")
        return chosen[0]

    def without_fixing(self) -> Self:
        unset = dict.fromkeys(("admin_dsn", "admin_password_file", "admin_password_command"))
        return self.model_copy(update={"targets": tuple(one.model_copy(update=unset) for one in self.targets)})

    def fleet(self, history: HistoryFile) -> dict[str, Target]:
        """Every target, each knowing the others. None of them has connected yet."""
        fleet = {section.name: self.watched(section, history.of(section.name)) for section in self.targets}
        for target in fleet.values():
            target.fleet = fleet
        return fleet

    def watched(self, section: TargetSection, history: History) -> Target:
        uploads = self.state_dir / "dbt" / quote(section.name, safe="").replace(".", "%2E")
        dbt = DbtFiles(section.dbt_target, uploads)
        fixing_role = role_of(section.admin_dsn) if section.admin_dsn else None
        return Target(
            section.for_watching(), self.monitor, Server(section.login(), fixing_role), history, data=self.data, dbt=dbt
        )

    @model_validator(mode="after")
    def _key_file_can_be_read(self) -> Self:
        if self.llm and self.llm.api_key_file:
            self.llm.api_key()
        return self


def read_config_file(path: Path) -> dict[str, Any]:
    """Relative paths in the file start from its folder, so that every command finds the same state."""
    try:
        raw = tomllib.loads(read_text(path, "name the file with --config, use sudo"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct that line; text needs straight quotes.") from None
    _locate_paths(raw, path.absolute().parent)
    return raw


def _locate_paths(table: dict[str, Any], folder: Path) -> None:
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    for key, value in table.items():
        if isinstance(value, str) and (key.endswith("_file") or key in ("state_dir", "log_path", "dbt_target")):
            is_credential = credentials and key.endswith("_file") and os.path.lexists(Path(credentials, value))
            table[key] = str(Path(credentials if credentials and is_credential else folder, Path(value).expanduser()))
        elif key in ("server", "llm", "targets", "backups", "notifications"):
            for inner in value if isinstance(value, list) else [value]:
                if isinstance(inner, dict):
                    _locate_paths(inner, folder)


def validate_config(raw: Mapping[str, Any], source: str) -> Config:
    try:
        return Config.model_validate(raw)
    except ValidationError as error:
        # A mistyped key also makes the right one missing, and the typo is the thing to fix.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UsageError(f"In {source}, {_explain(first)}.") from None


def checked_dsn(dsn: str, flag: str) -> SecretStr:
    try:
        return TargetConfig.model_validate({"name": flag, "dsn": dsn}).dsn
    except ValidationError as error:
        raise UsageError(f"{flag} is wrong: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None


def _explain(problem: ErrorDetails) -> str:
    place = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    if problem["type"] == "extra_forbidden":
        keys = _keys_at(problem["loc"][:-1])
        near = difflib.get_close_matches(str(problem["loc"][-1]).lower(), keys, n=1)
        return f"{place} is not a known key: " + (f'rename it "{near[0]}"' if near else f"use one of {', '.join(keys)}")
    if problem["type"] == "missing":
        return f"{place} is missing: add it"
    if problem["type"] == "tuple_type":
        return f"{place} must be a list: write [...] for values, or [[{place}]] for tables"
    if problem["type"] == "model_type":
        return f"{place} must be a table: write [{place}] with its keys below"
    return f"{place} is wrong: {problem['msg'].removeprefix('Value error, ').replace('Input should', 'it should')}"


def _keys_at(location: tuple[int | str, ...]) -> list[str]:
    section: type[BaseModel] = Config
    steps = iter(location)
    for step in steps:
        if step in section.model_fields:
            annotation = section.model_fields[str(step)].annotation
            kinds: tuple[Any, ...] = (annotation, *get_args(annotation))
            section = next(kind for kind in kinds if kind in _sections())
            if str in kinds:  # A table of tables: the next step is the user's own name for one.
                next(steps, None)
    return [field.alias or name for name, field in section.model_fields.items()]


def _sections(base: type[Section] = Section) -> list[type[Section]]:
    return [section for child in base.__subclasses__() for section in (child, *_sections(child))]
