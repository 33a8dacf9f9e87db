import pytest

from reports.markdown import render_report
from tests import faults
from tests.harness import diagnose


@pytest.mark.parametrize(
    ("comment", "tags"),
    [
        ("/*controller='orders',route='%2Fv1%2Forders'*/", {"controller": "orders", "route": "/v1/orders"}),
        pytest.param(
            "/*application:Shop,job:Export*/", {"application": "Shop", "job": "Export"}, marks=pytest.mark.slow
        ),
        pytest.param(
            '/* {"app": "dbt", "node_id": "model.shop.orders"} */',
            {"app": "dbt", "node_id": "model.shop.orders"},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["sqlcommenter", "Rails", "dbt"],
)
def test_a_blamed_statement_says_who_sent_it(db, open_runtime, comment, tags):
    db.run(faults.ORDERS)
    db.load(f"SELECT * FROM orders WHERE customer = 5 {comment}", setup="SET application_name = 'checkout'", clients=1)

    incident = diagnose(open_runtime(db))

    owner = incident.causes[0].owner
    assert (owner.database, owner.role, owner.application, owner.address) == (db.name, "app", "checkout", "127.0.0.1")
    assert owner.text.startswith("SELECT * FROM orders")
    assert owner.tags == tags
    assert all(value in render_report(incident) for value in tags.values())
