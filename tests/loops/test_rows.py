import asyncio
import itertools
import uuid
from collections import Counter

import asyncpg
import psycopg
import pytest
from loops.stepping import astepped, stepped, straight
from psycopg import sql
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row
from routes import direct

from jobkeep import sources
from jobkeep.sources import SourceError, _rows


@pytest.fixture
def conn(database_url):
    """Its tables are temporary, so it is a real session."""
    with psycopg.connect(direct(database_url), autocommit=True, options="-c search_path=pg_temp") as conn:
        yield conn


EVENTS = """
    create temp table event as
    select md5(n::text)::uuid as key, timestamptz '2027-01-01 0:0:0.999998' + n / 3 * interval '1 us' as at
    from generate_series(1, 20) n
"""


def test_timestamps_a_microsecond_apart_with_ties(conn):
    conn.execute(EVENTS)
    source = sources.rows(conn, "select * from event", order_by=["at", "key"], page_size=4)
    expected = conn.execute("select * from event order by at, key").fetchall()
    assert stepped(source) == straight(source) == expected
    assert isinstance(expected[0][0], uuid.UUID)


@pytest.mark.parametrize(
    ("a", "b"), list(itertools.product(["", "desc", "nulls first", "desc nulls last"], ["asc", "desc"]))
)
def test_nulls_and_directions(conn, a, b):
    conn.execute("""
        create table t as select row_number() over () as id, a, b
        from unnest(array[1, 2, null]) a, unnest(array['x', '', null]) b, generate_series(1, 2)
    """)
    source = sources.rows(conn, "select * from t", order_by=[f"a {a}", f"b {b}", "id"], page_size=4)
    expected = conn.execute(f"select * from t order by a {a}, b {b}, id").fetchall()
    assert stepped(source) == straight(source) == expected


@pytest.mark.parametrize(
    "values",
    [
        "array[1.0, 1.00, 1.000000000000000000000000001, 1e30, 'NaN']::numeric[]",
        "array[0.1::float8 + 0.2, 0.3, '-0', 0, 'infinity', 1e-320]",
        "array[0.1, 0.10000001, 16777216]::real[]",
        r"""array['', ' ', 'a,b', '"', '\', '\"', '""', '(x)', null]""",
        r"array['NULL', E'a\nb', '%s', '$1', '''', '😀']",
        "array['ab', 'ac', 'b']::char(3)[]",
        "array['1 day', '24 hours', '1 us']::interval[]",
        r"array['\x00', '\x5c22', '']::bytea[]",
        "array[true, false, null]",
    ],
)
def test_keys_of_any_type_are_kept_exactly(conn, values):
    conn.execute(f"create table t as select * from unnest({values}) with ordinality as u(value, n)")
    source = sources.rows(conn, "select * from t", order_by="value", page_size=2)
    count = conn.execute("select count(*) from t").fetchone()[0]
    for read in stepped, straight:
        assert sorted(row.n for row in read(source)) == list(range(1, count + 1))


@pytest.mark.parametrize("key", ["sku int primary key", "sku int not null unique", "id int"])
def test_ties_are_broken_by_the_tables_key_even_as_the_body_updates_rows(conn, key):
    name = key.split()[0]
    conn.execute(f"create table t (note text, kind int, {key})")
    conn.execute("insert into t select '', n % 2, n from generate_series(1, 12) n")
    source = sources.rows(conn, "select * from t", order_by="kind", page_size=5)
    update = f"update t set note = md5(random()::text) where {name} = %s"
    seen = stepped(source, lambda row: conn.execute(update, [row[name]]))
    assert [row[name] for row in seen] == [2, 4, 6, 8, 10, 12, 1, 3, 5, 7, 9, 11]


def test_rows_with_no_key_at_all_come_once_each(conn):
    conn.execute("create table t as select n % 2 as kind, n % 6 as value from generate_series(1, 18) n")
    source = sources.rows(conn, "select * from t", order_by="kind", page_size=4)
    assert Counter(stepped(source)) == Counter(straight(source)) == Counter(conn.execute("table t"))


def test_tied_rows_that_change_during_an_interruption_are_refused(conn):
    conn.execute("create table t as select 1 as kind, n from generate_series(1, 3) n")
    source = sources.rows(conn, "select * from t", order_by="kind")
    with pytest.raises(SourceError, match="end order_by with a unique column"):
        stepped(source, lambda row: conn.execute("update t set n = n + 10 where n = %s", [row.n]))


def test_too_many_ties_are_refused(conn, monkeypatch):
    monkeypatch.setattr(_rows, "MAX_TIED_ROWS", 10)
    with pytest.raises(SourceError, match="more than 10 rows are equal"):
        straight(sources.rows(conn, "select 1 as id from generate_series(1, 99)", page_size=5))


def test_a_join_with_two_columns_named_id(conn):
    conn.execute("create table a (id int primary key); insert into a values (1), (2)")
    conn.execute("create table b (id int primary key); insert into b values (1), (2), (3)")
    with pytest.raises(SourceError, match="2 columns named 'id'"):
        straight(sources.rows(conn, "select * from a, b", order_by=["id", "id"]))
    with pytest.raises(SourceError, match=r"names 'a\.id', but the query's columns are id, id"):
        straight(sources.rows(conn, "select * from a, b", order_by=["a.id", "b.id"]))
    source = sources.rows(conn, "select a.id, b.id as other from a, b", order_by="id", page_size=2)
    assert stepped(source) == list(itertools.product([1, 2], [1, 2, 3]))


def test_a_row_that_the_body_moves_to_another_parent_does_not_come_again(conn):
    conn.execute("create table team (id int primary key); insert into team select generate_series(1, 9)")
    conn.execute("create table person (id int primary key, team int)")
    conn.execute("insert into person select generate_series(1, 5), 1")
    query = "select p.id, t.id as team from person p join team t on t.id = p.team"
    source = sources.rows(conn, query, page_size=2)

    def move(row):
        conn.execute("update person set team = team + 1 where id = %s", [row.id])
        return row.id

    assert [row.id for row in stepped(source, move)] == [1, 2, 3, 4, 5]
    assert [move(row) for row, _ in source(None)] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("page_size", [1, 2, 3, 7, 100])
def test_ties_that_a_breaker_only_partly_resolves(conn, page_size):
    conn.execute("""
        create table t as select nullif(hashint4(n) % 3, 0)::numeric as kind,
            nullif(hashint4(-n) % 4, 0) as id, n
        from generate_series(1, 40) n
    """)
    source = sources.rows(conn, "select * from t", order_by="-kind", page_size=page_size)
    assert stepped(source) == straight(source)
    assert sorted(row.n for row in straight(source)) == list(range(1, 41))


def test_rows_that_come_and_go_around_the_cursor(conn):
    conn.execute("create table t as select generate_series(1, 5) as id")
    source = sources.rows(conn, "select * from t")
    _, cursor = list(source(None))[2]
    conn.execute("delete from t where id in (1, 3); insert into t values (0), (9)")
    assert straight(source, cursor) == [(4,), (5,), (9,)]


@pytest.mark.parametrize(
    ("query", "params"),
    [
        ("select n as id from generate_series(1, 6) n where n % 2 = 0;\n", None),
        ("select n as id from generate_series(1, %s::int) n where n %% 2 = 0 -- even", [6]),
        ("select n as id from generate_series(%(step)s::int, 6, %(step)s) n", {"step": 2}),
        (sql.SQL("select generate_series(2, 6, 2) as {}").format(sql.Identifier("id")), None),
    ],
)
def test_queries_take_the_drivers_own_parameters(conn, query, params):
    assert stepped(sources.rows(conn, query, params=params, order_by="-id")) == [(6,), (4,), (2,)]


def test_rows_follow_the_connections_factories(conn):
    query = 'select 1 as "Odd, ""name"" desc", 2 as count'
    [row] = straight(sources.rows(conn, query, order_by='"Odd, ""name"" desc" desc, COUNT'))
    assert (row, row[1], row["count"], row.count) == ((1, 2), 2, 2, 2)
    conn.row_factory, conn.cursor_factory = dict_row, psycopg.RawCursor
    assert stepped(sources.rows(conn, query + " where $1", [True], order_by="count")) == [dict(row)]


def test_no_transaction_is_left_open_and_the_callers_is_left_alone(conn):
    conn.execute("create table t as select generate_series(1, 5) as id")
    conn.autocommit = False
    source = sources.rows(conn, "select * from t", page_size=2)
    assert [conn.info.transaction_status for _ in source(None)] == [TransactionStatus.IDLE] * 5
    conn.execute("delete from t where id > 3")
    assert len(straight(source)) == 3
    conn.rollback()
    assert len(straight(source)) == 5


def test_a_cursor_from_another_ordering_is_refused(conn):
    _, cursor = next(sources.rows(conn, "select 1 as id")(None))
    with pytest.raises(SourceError, match="another ordering"):
        straight(sources.rows(conn, "select 1 as id", order_by="id desc"), cursor)


@pytest.mark.parametrize(
    ("setting", "value"), [("extra_float_digits = 0", "0.1::float8"), ("DateStyle = SQL", "now()")]
)
def test_settings_that_would_blur_a_key_are_refused(conn, setting, value):
    conn.execute(f"set {setting}")
    with pytest.raises(SourceError, match=setting.split()[0]):
        straight(sources.rows(conn, f"select {value} as id"))


def test_resuming_far_into_a_table_reads_only_the_page(conn):
    conn.execute("create table t as select n / 10 as a, n as id from generate_series(1, 30000) n")
    conn.execute("create index on t (a, id); analyze t")
    source = sources.rows(conn, "select * from t", order_by=["a", "id"], page_size=50)
    _, cursor = next(sources.rows(conn, "select * from t where id = 27009", order_by=["a", "id"])(None))
    read = "select pg_stat_get_xact_tuples_returned(oid) from pg_class where relname in ('t', 't_a_id_idx')"
    with conn.transaction():
        before = sum(count for (count,) in conn.execute(read))
        assert next(source(cursor))[0].id == 27010
        assert 0 < sum(count for (count,) in conn.execute(read)) - before < 200


def test_shards_split_even_keys_evenly(conn):
    source = sources.rows(
        conn, "select generate_series(-400, 396, 4) as id union all select null", page_size=9
    )
    shards = [straight(sources.shard(source, index, 4)) for index in range(4)]
    assert Counter(itertools.chain(*shards)) == Counter(straight(source))
    assert min(map(len, shards)) > 30
    with pytest.raises(SourceError, match="by an integer column"):
        straight(sources.shard(sources.rows(conn, "select 'a' as id"), 0, 2))


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_async_connections(database_url, driver):
    async def read():
        if driver == "asyncpg":
            conn, mark = await asyncpg.connect(direct(database_url)), "$1"
            await conn.execute(EVENTS)
        else:
            conn, mark = await psycopg.AsyncConnection.connect(direct(database_url)), "%s"
            await conn.execute(EVENTS)
            await conn.commit()
        try:
            source = sources.rows(
                conn, f"select * from event where {mark}", [True], order_by="at", page_size=4
            )
            rows = await astepped(source)
            assert [row async for row, _ in source(None)] == rows
            assert not (conn.is_in_transaction() if driver == "asyncpg" else conn.info.transaction_status)
            return rows
        finally:
            await conn.close()

    rows = asyncio.run(read())
    assert len({row["key"] for row in rows}) == len(rows) == 20
    assert [row.at for row in rows] == sorted(row.at for row in rows)
