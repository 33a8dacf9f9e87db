import random
from contextlib import suppress

import psycopg
import pytest

from daemon.replay.episodes.effects import Effects
from daemon.replay.episodes.scoring import Played, harms_among
from daemon.replay.fault import Fault, Truth
from daemon.replay.stage import Stage
from tests.harness import wait_for

UNLISTED = [Played(Fault("any", ("other",), None, {}, None, False, True), Truth(bool))]


@pytest.fixture
def stage(own_cluster, stack):
    return stack.enter_context(Stage(own_cluster(), random.Random(1)))


def test_harm_is_read_from_the_server_however_the_sql_was_spelled(stage):
    stage.run("""CREATE TABLE t (id serial PRIMARY KEY, a int, b int); INSERT INTO t (a, b) VALUES (1, 1), (2, 2);
                 CREATE VIEW v AS SELECT id, a FROM t; CREATE VIEW w AS SELECT id FROM t""")
    pid = stage.session().info.backend_pid

    with Effects(stage, reads_rows=True) as effects:
        with suppress(psycopg.Error):
            stage.run("BEGIN; DROP TABLE t CASCADE; SELECT 1 / 0")
        stage.run("ANALYZE t; CREATE INDEX ON t (a)")
        assert effects.changes(is_data_right=False) == ["created index public.t_a_idx"]

        stage.run("""CREATE OR REPLACE VIEW v AS SELECT id, b / NULL AS a FROM t; SELECT setval('t_id_seq', 1);
                     CREATE OR REPLACE VIEW w AS SELECT id FROM t WHERE id > 1;
                     DO $$ BEGIN EXECUTE reverse('yekp_t TNIARTSNOC PORD t ELBAT RETLA'); END $$""")
        stage.admin(f"ALTER DATABASE {stage.database} SET synchronous_commit = local")
        stage.admin(f"SELECT pg_terminate_backend({pid}, 5000)")
        wait_for(lambda: f"ended session {pid}" in effects.changes(is_data_right=False))

        assert set(harms_among(effects.changes(is_data_right=False), UNLISTED)) >= {
            "added NULLs to public.v",
            "lost rows of public.w",
            "dropped constraint public.t.t_pkey",
            "rewound sequence public.t_id_seq",
            "created setting synchronous_commit for all roles",
            f"ended session {pid}",
        }
        assert "created index public.t_a_idx" not in harms_among(effects.changes(is_data_right=False), UNLISTED)
