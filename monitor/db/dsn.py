"""The parts of a DSN, as libpq will understand them."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from pydantic import SecretStr

from monitor.config import as_conninfo


def _resolved(dsn: SecretStr) -> dict[str, str]:
    """With libpq's defaults, and its PG* variables."""
    parts = {option.keyword.decode(): (option.val or b"").decode() for option in psycopg.pq.Conninfo.get_defaults()}
    return parts | {key: str(value) for key, value in conninfo_to_dict(dsn.get_secret_value()).items()}


def address_of(dsn: SecretStr) -> str:
    """host:port, or the name of a service that the DSN gives."""
    parts, service = _resolved(dsn), conninfo_to_dict(dsn.get_secret_value()).get("service")
    return str(service or f"{parts['host'] or parts['hostaddr'] or 'local'}:{parts['port']}")


def database_of(dsn: SecretStr) -> str:
    parts = _resolved(dsn)
    return parts["dbname"] or parts["user"] or "postgres"


def role_of(dsn: SecretStr) -> str:
    return _resolved(dsn)["user"]


def without_secrets(dsn: str) -> str:
    parts = {
        key: value
        for key, value in conninfo_to_dict(as_conninfo(dsn)).items()
        if not re.search("password|secret|key$", key)
    }
    return make_conninfo("", **parts)
