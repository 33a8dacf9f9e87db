"""Who may call, and from where."""

import hmac
from dataclasses import dataclass
from urllib.parse import urlsplit

from flask import request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized

MAX_NAME_LENGTH = 100
_OPEN_ENDPOINTS = ("metrics", "alive", "ready")
_INTAKE_ENDPOINTS = ("webhook", "api.dbt_file")


@dataclass(frozen=True, repr=False)
class Tokens:
    full: str
    webhook: str | None = None
    """It can only post alerts and dbt's files."""


class Gate:
    def __init__(self, tokens: Tokens, external_url: str | None) -> None:
        self._tokens, self._external = tokens, urlsplit(external_url or "")
        # Made from the token, so that a page which is open survives a restart.
        self.form_token = hmac.new(tokens.full.encode(), b"form", "sha256").hexdigest()

    def check_caller(self) -> None:
        if request.endpoint in _OPEN_ENDPOINTS:
            return
        # A browser sends a remembered Basic password on any site's behalf.
        if request.method not in ("GET", "HEAD") and self._is_from_elsewhere():
            raise Forbidden("A request from another site is refused: use pgmedic's own pages, or the API directly.")
        if _is_same(given := _given_token(), self._tokens.full):
            return
        if not (self._tokens.webhook and _is_same(given, self._tokens.webhook)):
            message = "The token is missing or wrong: send it as a Bearer token or as the Basic password."
            raise Unauthorized(message, www_authenticate=WWWAuthenticate("basic", {"realm": "pgmedic"}))
        if request.endpoint not in _INTAKE_ENDPOINTS:
            raise Forbidden("The webhook's token can only post alerts and dbt's files: use server.token for this.")

    def _is_from_elsewhere(self) -> bool:
        if request.headers.get("Sec-Fetch-Site") not in (None, "same-origin", "none"):
            return True
        ours = {request.host, self._external.netloc or request.host}
        return request.origin is not None and request.origin.partition("://")[2] not in ours

    def check_form(self) -> None:
        if not _is_same(request.form.get("form_token", ""), self.form_token):
            raise Forbidden("That form is out of date, or is not pgmedic's: load the page again.")


def _given_token() -> str:
    """Werkzeug takes a Bearer token that has "=" inside it for a list of parameters, so that header is read here."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        return (request.authorization and request.authorization.password) or ""
    return token.strip()


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def login_name() -> str:
    return (request.authorization and request.authorization.username) or ""


def caller(stated: str | None) -> str:
    """Everybody shares the token, so a name is only a claim, and the address goes with it."""
    name, client = " ".join((stated or login_name()).split())[:MAX_NAME_LENGTH], f"HTTP client {request.remote_addr}"
    return f"{name} ({client})" if name else client
