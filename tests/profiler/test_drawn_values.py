"""The values with which a query that has parameters is run again."""

import pytest

from monitor.artifacts import Artifact, ArtifactType
from monitor.workload.statements import StatementLoad
from profiler.plans.accesses import read_accesses
from profiler.plans.explain import plan_statement
from profiler.plans.values import drawn_values


@pytest.mark.parametrize("condition", ["id BETWEEN $1 AND $2", "id >= $1 AND id <= $2 AND shop = $3"])
@pytest.mark.parametrize(("result", "returned", "spanned"), [("*", 40, 40), ("count(*)", 1, 100)])
def test_a_range_holds_as_many_rows_as_a_call_returns(db, watch, condition, result, returned, spanned):
    db.run("CREATE TABLE sales AS SELECT n AS id, n % 7 AS shop FROM generate_series(1, 5000) n; ANALYZE sales")
    text = f"SELECT {result} FROM sales WHERE {condition}"
    load = StatementLoad(Artifact(ArtifactType.QUERY, "1", db.name), text, calls=2, rows=2 * returned)

    with watch(db).target.server.read() as reader:
        plan = plan_statement(reader, load)
        values = next(drawn_values(reader, plan, read_accesses(reader, plan.root), load))

    session = db.session(f"PREPARE once AS SELECT * FROM sales WHERE {condition}")
    assert session.execute(f"EXECUTE once({', '.join(values)})").rowcount == spanned
