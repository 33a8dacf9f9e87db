"""One plain form of each fault."""

from dataclasses import dataclass

from tests.harness import wait_for

# Parallel workers would only take the cores from the other tests.
ORDERS = """
    CREATE TABLE orders (id int PRIMARY KEY, customer int, note text) WITH (parallel_workers = 0);
    INSERT INTO orders SELECT n, n % 20000, md5(n::text) FROM generate_series(1, 200000) n;
    ANALYZE orders"""

BATCHES = """
    CREATE TABLE shipments (id int PRIMARY KEY, batch int, code int);
    CREATE TABLE scans (id int PRIMARY KEY, batch int, code int);
    CREATE INDEX ON shipments (batch);
    CREATE INDEX ON scans (batch);
    INSERT INTO shipments SELECT n, n % 20, n FROM generate_series(1, 20000) n;
    INSERT INTO scans SELECT * FROM shipments;
    ANALYZE shipments, scans"""
NEW_BATCH = "INSERT INTO {} SELECT n, 77, n FROM generate_series(20001, 21500) n"
BATCH_JOIN = "SELECT count(*) FROM shipments h JOIN scans s USING (code) WHERE h.batch = {0} AND s.batch = {0}"


def missing_index(db):
    db.run(ORDERS)
    return _look_up_customers(db)


def _look_up_customers(db):
    return db.load(
        "SELECT * FROM orders WHERE customer = %s", lambda chance: [chance.randrange(20000)], clients=1, pause=0.008
    )


def invalid_index(db):
    db.run(f"{ORDERS}; CREATE INDEX by_customer ON orders (customer)")
    db.run("UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'by_customer'::regclass", role="postgres")
    return _look_up_customers(db)


def redundant_indexes(db):
    db.run("CREATE TABLE events (id serial PRIMARY KEY, a int, b int, c int)")
    for _ in range(8):
        db.run("CREATE INDEX ON events (b, c)")
    rows = "SELECT random() * 1e6, random() * 1e6, random() * 1e6 FROM generate_series(1, 200)"
    return db.load(f"INSERT INTO events (a, b, c) {rows}", clients=1, pause=0.005)


def new_batch(db):
    db.run(BATCHES)
    for table in ("shipments", "scans"):
        db.run(NEW_BATCH.format(table))


def stale_statistics(db):
    new_batch(db)
    return db.load(BATCH_JOIN.format(77), clients=1)


@dataclass
class Queue:
    holder: object
    migration: int
    readers: list

    @property
    def holder_pid(self):
        return self.holder.info.backend_pid


def lock_queue(db, application="reporting", readers=3):
    """An idle reader, a migration behind it, and more readers behind that."""
    db.run("CREATE TABLE accounts (id int PRIMARY KEY, balance int); INSERT INTO accounts VALUES (1, 0), (2, 0)")
    holder = db.session("BEGIN", "SELECT * FROM accounts", application=application)
    migration = db.running("ALTER TABLE accounts ADD COLUMN tier int", application="migrate")
    return Queue(holder, migration, [db.running("SELECT * FROM accounts", application="web") for _ in range(readers)])


def let_queue_age(db, seconds=3.1):
    """Waits until the rule would call it a stall."""
    oldest = "SELECT coalesce(extract(epoch FROM clock_timestamp() - min(waitstart)), 0) FROM pg_locks"
    wait_for(lambda: db.ask(oldest) > seconds)
