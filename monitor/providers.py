"""What each managed service keeps for itself on its customer's server, after its documentation."""

import re
from dataclasses import dataclass

from monitor.artifacts import Artifact, ArtifactType
from monitor.sql.tokens import tokens_of

PROVIDERS_DATABASES = ("rdsadmin", "cloudsqladmin", "alloydbadmin", "azure_maintenance", "azure_sys", "_supabase")
"""A customer's role may not connect to them, or can change nothing there."""

_NOTHING = "(?!)"
_ARCHIVING = ("archive_mode", "archive_command", "archive_library")
_IN_A_SCHEMA = (
    ArtifactType.TABLE, ArtifactType.INDEX, ArtifactType.SEQUENCE, ArtifactType.FUNCTION, ArtifactType.CONSTRAINT,
    ArtifactType.COLUMN, ArtifactType.VIEW,
)  # fmt: skip


@dataclass(frozen=True)
class Provider:
    title: str
    roles: str
    """A pattern, as are the next two. The administrator that it gives its customer is not among them."""
    slots: str = _NOTHING
    standbys: str = _NOTHING
    """Both only where they are part of the service, and not of a replica that the customer has made."""
    schemas: tuple[str, ...] = ()
    settings: tuple[str, ...] = _ARCHIVING
    """A customer cannot change them."""
    has_wal_on_disk: bool = True
    """Then its own slots can fill the customer's disk."""

    def owns_role(self, role: str | None) -> bool:
        return re.fullmatch(self.roles, role or "") is not None

    def owns(self, artifact: Artifact) -> bool:
        type, name = artifact.type, artifact.name
        if type in _IN_A_SCHEMA:
            return any(token.name in self.schemas for token in tokens_of(name)[:1])
        patterns = {ArtifactType.ROLE: self.roles, ArtifactType.SLOT: self.slots, ArtifactType.STANDBY: self.standbys}
        if type in patterns:
            return re.fullmatch(patterns[type], name) is not None
        return name in {ArtifactType.SETTING: self.settings, ArtifactType.DATABASE: PROVIDERS_DATABASES}.get(type, ())


_OF_AMAZON = r"rdsadmin|rdsrepladmin|rdstopmgr|rdsproxyadmin|rdswriteforwarduser"
# Aurora's and Neon's storage makes the writes durable, and not the server.
_DURABILITY = ("fsync", "full_page_writes")

PROVIDERS = {
    "rds": Provider("Amazon RDS", _OF_AMAZON, schemas=("rds_tools", "aws_commons")),
    "aurora": Provider(
        "Amazon Aurora",
        _OF_AMAZON,
        schemas=("rds_tools", "aws_commons", "apg_plan_mgmt"),
        settings=(*_ARCHIVING, *_DURABILITY),
    ),
    "cloudsql": Provider(
        "Cloud SQL",
        r"cloudsql(?:admin|agent|replica|importexport|observability|connpooladmin)",
        schemas=("google_vacuum_mgmt",),
    ),
    "azure": Provider("Azure", r"azuresu|azure_superuser|replication", slots=r"azure_standby_\w+"),
    "supabase": Provider(
        "Supabase",
        r"supabase_(?:\w+_)?admin|supabase_read_only_user|pgbouncer",
        slots=r"supabase_realtime_\w+",
        schemas=(
            "auth", "storage", "realtime", "_realtime", "_analytics", "vault", "graphql", "graphql_public", "pgbouncer",
            "pgsodium", "pgsodium_masks", "supabase_functions",
        ),
    ),
    "neon": Provider(
        "Neon",
        r"cloud_admin|neon_service",
        slots="wal_proposer_slot|wal_retention_slot",
        standbys="walproposer",
        schemas=("neon", "neon_migration"),
        settings=(*_ARCHIVING, *_DURABILITY, "synchronous_standby_names"),
        has_wal_on_disk=False,
    ),
}  # fmt: skip


def is_neons_direct_endpoint(host: str, options: str) -> bool:
    """Its proxy makes up a process id as a pooler does, but gives each client a backend of its own."""
    return re.fullmatch(r"ep-[\w.-]+\.neon\.tech\.?", host.lower()) is not None and "-pooler" not in host + options
