"""A reload reads every configuration file, so it must wait while one holds somebody else's edit."""

from typing import NamedTuple

from daemon.remedy.admin import AdminSession
from monitor.db.reader import Query
from monitor.errors import QueryFailed, Refused


class _File(NamedTuple):
    path: str


EDITED_FILES_QUERY = Query("edited_config_files", _File, reads_settings=True)
"""Only a superuser may run it. fixing-role.sql puts it in a function for the fixing role."""

# Somebody else's function of that name would run with the fixing role's rights.
_HAS_FUNCTION = """
    SELECT FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
    WHERE (n.nspname, p.proname, p.pronargs) = ('pgmedic_fixes', 'edited_config_files', 0)
      AND has_schema_privilege(n.oid, 'USAGE') AND has_function_privilege(p.oid, 'EXECUTE')
      AND (SELECT bool_and(rolsuper) FROM pg_roles WHERE oid IN (p.proowner, n.nspowner))"""


def require_no_pending_edit(admin: AdminSession) -> None:
    unseen = "Whether a reload would also bring in somebody's edit cannot be seen"
    if not admin.is_superuser and not admin.reader.run(_HAS_FUNCTION):
        raise Refused(f"{unseen}: run fixing-role.sql as a superuser in database {admin.facts.database}.")
    try:
        if admin.is_superuser:
            files = [file.path for file in admin.reader.rows(EDITED_FILES_QUERY)]
        else:
            files = [path for (path,) in admin.reader.run("SELECT * FROM pgmedic_fixes.edited_config_files()")]
    except QueryFailed as failure:
        raise Refused(f"{unseen} ({failure}): check the configuration files, and run the SQL by hand.") from None
    if files:
        raise Refused(f"A reload would also bring in somebody's edit to {', '.join(files)}: check it, and reload.")
