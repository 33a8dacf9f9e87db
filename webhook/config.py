"""The [server] section of the configuration."""

import re
from pathlib import Path
from typing import Self

from pydantic import SecretStr, field_validator, model_validator

from monitor.config import Section, is_loopback


class ServerConfig(Section):
    listen: str = "127.0.0.1:9876"
    token: SecretStr | None = None
    token_file: Path | None = None
    webhook_token: SecretStr | None = None
    webhook_token_file: Path | None = None
    external_url: str | None = None

    @field_validator("listen")
    @classmethod
    def _has_host_and_port(cls, listen: str) -> str:
        _, colon, port = listen.rpartition(":")
        if not colon or not port.isdecimal() or int(port) > 65535:
            raise ValueError('write a host and a port, such as "127.0.0.1:9876"')
        return listen

    @field_validator("external_url")
    @classmethod
    def _is_a_url(cls, url: str) -> str:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/\S*)?", url):
            raise ValueError('write an address such as "https://pgmedic.example.org", with no password in it')
        return url

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if self.token is not None and self.token_file:
            raise ValueError("set token or token_file, not both")
        if self.webhook_token is not None and self.webhook_token_file:
            raise ValueError("set webhook_token or webhook_token_file, not both")
        tokens = (self.token, self.token_file, self.webhook_token, self.webhook_token_file)
        if all(one is None for one in tokens) and not is_loopback(self.host):
            raise ValueError(f"listening on {self.listen} needs a token; set one, or listen on 127.0.0.1")
        return self

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]") or "0.0.0.0"

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])
