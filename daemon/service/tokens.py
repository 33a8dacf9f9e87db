"""The tokens that guard the HTTP routes: those of the configuration, or one that is made in the state folder."""

import logging
import os
import secrets
from pathlib import Path

from pydantic import SecretStr

from daemon.config import Config
from monitor.db.credentials import checked_token, read_token
from monitor.errors import StoreError, UsageError
from webhook.access import Tokens

log = logging.getLogger(__name__)


def made_token_file(config: Config) -> Path | None:
    """None where the configuration has a token of its own."""
    return None if config.server.token is not None or config.server.token_file else config.state_dir / "token"


def existing_tokens(config: Config) -> tuple[str | None, str | None]:
    """The token, unless it is yet to be made, and the webhook's. Raises UsageError for one that cannot work."""
    server, made = config.server, made_token_file(config)
    full = _configured(server.token, server.token_file, "server.token")
    if made and os.path.lexists(made):
        full = read_token(made, "server.token_file")
    webhook = _configured(server.webhook_token, server.webhook_token_file, "server.webhook_token")
    if webhook and webhook == full:
        raise UsageError("server.webhook_token is the same as the token that can approve fixes: give it its own value.")
    return full, webhook


def service_tokens(config: Config) -> Tokens:
    (full, webhook), made = existing_tokens(config), made_token_file(config)
    if made:
        full = full or _make(made)
        log.info("server.token is not set, so the token for the webhook, the API and the pages is in %s", made)
    assert full is not None
    return Tokens(full, webhook)


def _configured(token: SecretStr | None, file: Path | None, key: str) -> str | None:
    if file:
        return read_token(file, f"{key}_file")
    return None if token is None else checked_token(token.get_secret_value(), key)


def _make(path: Path) -> str:
    token, draft = secrets.token_hex(24), path.with_suffix(".draft")
    try:
        with open(draft, "w", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(token)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write {path} ({error.strerror}): free some space, or set server.token.") from None
    return token
