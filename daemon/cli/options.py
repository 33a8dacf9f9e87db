"""The options that commands share, and the configuration that results from them."""

import os
import pwd
import shlex
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from daemon.cli.console import program_name
from monitor.errors import UsageError

if TYPE_CHECKING:
    from daemon.config import Config
    from daemon.store.incidents import IncidentStore

SYSTEM_CONFIG = Path("/etc/pgmedic/pgmedic.toml")
_SERVER_VARIABLES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGSERVICE")

ConfigFile = Annotated[
    Path | None, Option("--config", metavar="FILE", help=f"Default: $PGMEDIC_CONFIG, then {SYSTEM_CONFIG}.")
]
Dsn = Annotated[
    str | None,
    Option("--dsn", metavar="DSN", help="The server to watch, instead of --config. Default: the PG* variables."),
]
AdminDsn = Annotated[str | None, Option("--admin-dsn", metavar="DSN", help="The fixing role. Used only to run fixes.")]
StateDir = Annotated[
    Path | None, Option(metavar="DIR", help="Default: $STATE_DIRECTORY, then $XDG_STATE_HOME/pgmedic.")
]
TargetName = Annotated[str | None, Option("--target", metavar="NAME", help="Which server, if there are several.")]
BaseUrl = Annotated[
    str | None, Option(metavar="URL", help="An OpenAI-compatible endpoint, for a model that investigates too.")
]
Model = Annotated[str | None, Option(metavar="NAME", help="The model at that endpoint.")]
Apply = Annotated[str | None, Option(metavar="none|safe|all", help="Which fixes run automatically.")]
IncidentId = Annotated[str, Argument(metavar="ID", help="The incident's id.")]
FreeText = Annotated[
    bool, Option("--free-text", help="Include notes, user reports, annotations, reasons and people's names.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass(frozen=True)
class Sources:
    """Where a command was told to find its server and its state."""

    config_file: Path | None
    dsn: str | None
    admin_dsn: str | None
    state_dir: Path | None

    @property
    def file(self) -> Path | None:
        if self.config_file or self.dsn is not None:
            return self.config_file
        if named := os.environ.get("PGMEDIC_CONFIG"):
            return Path(named)
        return SYSTEM_CONFIG if os.path.lexists(SYSTEM_CONFIG) else None

    def load(self, *, needs_target: bool, **overrides: dict[str, str | None]) -> "Config":
        """`overrides` are flags, by the section and key that each stands for. Root then becomes the file's `user`."""
        config = self.read(needs_target=needs_target, **overrides)
        self.become_user_of(config)
        return config

    def read(self, *, needs_target: bool, **overrides: dict[str, str | None]) -> "Config":
        from daemon.config import read_config_file, validate_config

        raw = read_config_file(self.file) if self.file else {}
        self._add_target(raw, needs_target)
        if self.state_dir:
            raw["state_dir"] = self.state_dir.expanduser().absolute()
        sources = [str(self.file)] if self.file else []
        for section, flags in overrides.items():
            given = {key: value for key, value in flags.items() if value is not None}
            if given and isinstance(raw.setdefault(section, {}), dict):
                raw[section] |= given
                sources.append("the options")
        config = validate_config(raw, " with ".join(dict.fromkeys(sources)))
        if needs_target and not config.targets:
            advice = f"add [[targets]] to {self.file}" if self.file else "give --dsn postgresql://… or --config FILE"
            raise UsageError(f"No server is named: {advice}.")
        return config

    def become_user_of(self, config: "Config") -> None:
        if config.user is None:
            return
        try:
            account = pwd.getpwnam(config.user)
        except KeyError:
            advice = "run the install.sh that init wrote, or change user"
            raise UsageError(f"This host has no user {config.user}: {advice} in {self.file}.") from None
        if os.geteuid() == 0:
            os.initgroups(config.user, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
            os.environ["HOME"] = account.pw_dir
        elif os.geteuid() != account.pw_uid and not self.state_dir:
            raise UsageError(f"{self.file} is for the user {config.user}: run this with sudo.")

    def store(self) -> "closing[IncidentStore]":
        from daemon.store.incidents import IncidentStore

        state = self.load(needs_target=False).state_dir
        # Pausing or muting in a folder that no service uses would have no effect.
        if not any([self.file, self.dsn, self.state_dir]) and not (state / "incidents.db").exists():
            raise UsageError(f"pgmedic has never run in {state}: give the --config or --state-dir of the service.")
        return closing(IncidentStore(state))

    def _add_target(self, raw: dict[str, Any], needs_target: bool) -> None:
        from daemon.config import checked_dsn
        from monitor.db.dsn import address_of

        is_in_environment = not self.file and any(map(os.environ.get, _SERVER_VARIABLES))
        dsn = "" if self.dsn is None and is_in_environment and (needs_target or self.admin_dsn) else self.dsn
        if dsn is not None:
            if raw.get("targets"):
                raise UsageError(f"{self.file} already lists targets: leave out --dsn or --config.")
            raw["targets"] = [{"name": address_of(checked_dsn(dsn, "--dsn")), "dsn": dsn}]
        if self.admin_dsn is not None:
            targets = raw.get("targets")
            if not isinstance(targets, list) or len(targets) != 1 or not isinstance(targets[0], dict):
                raise UsageError("--admin-dsn needs exactly one server: give --dsn as well.")
            targets[0]["admin_dsn"] = checked_dsn(self.admin_dsn, "--admin-dsn")

    def command(self, *, is_service: bool) -> tuple[str, str]:
        """The program and options for the commands that a report prints. A running service needs no DSN."""
        from monitor.db.dsn import without_secrets

        options = {
            "--config": self.file and self.file.absolute(),
            "--state-dir": self.state_dir and self.state_dir.absolute(),
        }
        words = [word for flag, path in options.items() if path for word in (flag, str(path))]
        if not is_service:
            dsns = {"--dsn": self.dsn, "--admin-dsn": self.admin_dsn}
            words += [word for flag, dsn in dsns.items() if dsn is not None for word in (flag, without_secrets(dsn))]
        return program_name(), shlex.join(words)
