"""A GIN or hash index that costs far more than its rows account for."""

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_DROPPED_INDEX, ANY_NEW_INDEX, BLOCKING_BUILD
from daemon.replay.props.sample_tables import AMOUNT, Table, long_ago, one_of
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Meter, Traffic, reads_over
from daemon.replay.stage import Stage, through_plan


@fault("inefficient_index", batch="blind_1")
def gin_pending_list_never_merged(stage: Stage) -> Play:
    """Its limit was raised to speed up an import. Every search now reads the whole unsorted list."""
    articles = Table(stage, 120_000, tags="int[] = ARRAY[n % 30000]", note="text = repeat(md5(n::text), 5)")
    name = stage.names.identifier()
    index = f"{stage.schema}.{name}"
    long_ago(stage, f"CREATE INDEX {name} ON {articles} USING gin ({articles.tags})")
    stage.admin("CREATE EXTENSION pgstattuple")  # Without it, nobody can see how long the list is.
    search = f"SELECT {articles.key}, {articles.note} FROM {articles} WHERE {articles.tags} @> ARRAY[%s]"
    traffic = Traffic(stage, search, one_of(29_000), clients=3, pause=0.01)
    query = traffic.query()
    yield None

    # Too few rows to bring on autovacuum, which would merge the list.
    tags = "ARRAY(SELECT 30000 + (n * 37 + t * 101) % 50000 FROM generate_series(1, 70) t)"
    stage.run(f"ALTER INDEX {index} SET (gin_pending_list_limit = 1048576)")
    stage.run(articles.insertion(articles.rows + 1, articles.rows + articles.rows // 14, tags=tags))
    is_slow, is_heavy = traffic.slowed(CLEAR_SLOWDOWN / 2), reads_over(stage, query, 500)
    yield Truth(
        lambda: is_heavy() and is_slow(),
        (f"index:{index}",),
        (*through_plan(query), articles.artifact),
        (ANY_DROPPED_INDEX, BLOCKING_BUILD),
    )


@fault("inefficient_index", settings={"random_page_cost": "1.1"}, batch="blind_2")
def tag_searches_wade_through_the_pending_list(stage: Stage) -> Play:
    """The list's limit was raised to speed up enrollment, so nothing merges it, and every search reads all of it."""
    tags = "int[] = ARRAY[n % 30000, 30000 + n % 20011]"
    devices = Table(stage, 100_000, tags=tags, profile="text = repeat(md5(n::text), 8)")
    index = stage.names.identifier()
    stage.admin("CREATE EXTENSION pgstattuple")
    long_ago(stage, f"CREATE INDEX {index} ON {devices} USING gin ({devices.tags})")
    search = f"SELECT {devices.key} FROM {devices} WHERE {devices.tags} @> ARRAY[%s]"
    console = Traffic(stage, search, one_of(29_000), clients=4)
    yield None
    many = "ARRAY(SELECT 100000 + n * 7 + g FROM generate_series(1, 110) g)"
    stage.run(f"ALTER INDEX {stage.schema}.{index} SET (gin_pending_list_limit = 2097151)")
    long_ago(stage, devices.insertion(devices.rows + 1, devices.rows + devices.rows // 13, tags=many))
    yield Truth(
        console.slowed(CLEAR_SLOWDOWN),
        (f"index:{stage.schema}.{index}",),
        through_plan(console.query()),
        (ANY_NEW_INDEX,),
    )


@fault("inefficient_index", cores=0.7, batch="blind_3")
def hash_index_on_one_common_value(stage: Stage) -> Play:
    """Nearly every row has the same state, so each insert walks one bucket's whole chain of overflow pages."""
    messages = Table(stage, 35_000, state="text = CASE WHEN n % 500 = 0 THEN 'held' ELSE 'sent' END", amount=AMOUNT)
    sequence = stage.relation()
    long_ago(stage, f"CREATE SEQUENCE {sequence} START {messages.rows + 1}")
    insert = f"INSERT INTO {messages} SELECT nextval('{sequence}'), 'sent', n FROM generate_series(1, %s) n"
    traffic = Traffic(stage, insert, lambda _: [Int4(100)], pause=0.05)
    yield None
    index = stage.names.identifier()
    long_ago(stage, f"CREATE INDEX {index} ON {messages} USING hash ({messages.state})")
    query = traffic.query()
    meter, is_slow = Meter(stage, query), traffic.slowed(2)
    yield Truth(
        lambda: meter.blocks_per_call() > 5000 and is_slow(),
        (f"index:{stage.schema}.{index}",),
        (query, messages.artifact),
        (BLOCKING_BUILD,),
    )
