"""A fix never loads somebody else's edit of the configuration."""

import pytest

from daemon.remedy.actions.set_setting import SetSettingRunner
from daemon.replay.servers.cluster import Cluster
from diagnosis.fixes.actions.settings import SetSetting
from monitor.errors import Refused
from tests.daemon.remedy.fixing_role import admin_of, install_fixing_role
from tests.harness import wait_for

ACTION = SetSetting(name="work_mem", scope=None, value="8MB", was=None, shown="8192", shown_before="4096")
FILES = {"extra/own.conf": "", "extra/more/one.conf": "", "friends": "app\n"}


@pytest.fixture(scope="module")
def cluster(bin_dir):
    with Cluster(bin_dir) as cluster:
        if cluster.connect().info.server_version < 150000:
            pytest.skip("ALTER SYSTEM can be granted from PostgreSQL 15 on")
        (cluster.data_dir / "extra/more").mkdir(parents=True)
        for name, text in FILES.items():
            (cluster.data_dir / name).write_text(text)
        append(cluster, "postgresql.conf", "include 'extra/own.conf'")
        append(cluster, "extra/own.conf", "include_dir = 'more'")
        append(cluster, "pg_hba.conf", "host all @friends 127.0.0.1/32 reject")
        yield cluster


def append(cluster, name, line):
    with (cluster.data_dir / name).open("a") as file:
        file.write(f"{line}\n")


def reload(db):
    loaded = db.ask("SELECT pg_conf_load_time()")
    db.ask("SELECT pg_reload_conf()")
    wait_for(lambda: db.ask("SELECT pg_conf_load_time()") != loaded)


def edit(db, *names):
    """The server dates a file to the second."""
    wait_for(lambda: db.ask("SELECT now() > date_trunc('second', pg_conf_load_time()) + interval '1.02 s'"))
    for name in names:
        append(db.cluster, name, "# half of an edit")


@pytest.fixture
def runner(db, open_runtime, stack):
    def of_role(role):
        db.run("GRANT EXECUTE ON FUNCTION pg_reload_conf() TO fixer", role="postgres")
        db.run("GRANT ALTER SYSTEM ON PARAMETER work_mem TO fixer", role="postgres")
        db.run("ALTER SYSTEM RESET work_mem", role="postgres")
        reload(db)
        runtime = open_runtime(db, target={"admin_dsn": db.cluster.dsn(db.name, role)})
        return SetSettingRunner(ACTION, stack.enter_context(admin_of(runtime)))

    return of_role


@pytest.mark.parametrize("role", ["fixer", "postgres"])
def test_every_file_with_a_pending_edit_stops_the_reload(db, runner, role):
    install_fixing_role(db)
    fix = runner(role)
    fix.recheck()
    edited = ["pg_hba.conf", "pg_ident.conf", "postgresql.auto.conf", *FILES]

    edit(db, *edited)

    with pytest.raises(Refused) as refusal:
        fix.recheck()
    assert [name for name in edited if name not in str(refusal.value)] == []
    assert "postgresql.conf" not in str(refusal.value)


def test_an_undo_waits_for_a_pending_edit_too(db, runner):
    install_fixing_role(db)
    fix = runner("fixer")
    fix.apply()
    wait_for(lambda: db.ask("SHOW work_mem") == "8MB")
    edit(db, "pg_hba.conf")

    with pytest.raises(Refused, match=r"pg_hba\.conf"):
        fix.undo()

    assert db.ask("SHOW work_mem") == "8MB"
    reload(db)
    fix.undo()
    assert db.ask("SHOW work_mem") == "4MB"


@pytest.mark.slow
def test_a_role_that_cannot_see_the_files_does_not_reload(db, runner):
    db.run("CREATE SCHEMA pgmedic_fixes; CREATE FUNCTION pgmedic_fixes.edited_config_files() RETURNS text RETURN NULL")

    with pytest.raises(Refused, match=r"run fixing-role\.sql"):
        runner("fixer").recheck()
