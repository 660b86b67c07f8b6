"""A body that writes on the connection of `rows`, in the transaction that psycopg opens by itself."""

import psycopg
import pytest

from jobkeep import Snooze, current_job, each, sources

BUMP = "update thing set n = n + 1 where id = %s"


@pytest.fixture
def url(app, sql):
    sql.execute("create table thing as select id, 0 as n from generate_series(1, 10) id")
    return psycopg.conninfo.make_conninfo(app.url, options=f"-c search_path={app.schema}")


def things(conn):
    return sources.rows(conn, "select id from thing", page_size=4)


def work_once_each(app, sql, task):
    handle = task.enqueue()
    app.work(until_idle=True)
    handle.result(0)
    assert sql.execute("select min(n), max(n) from thing").fetchone() == (1, 1)


@pytest.mark.parametrize(("commit_after", "redone"), [((), [1, 2, 3, 4, 5, 6]), ((2, 4), [5, 6])])
def test_items_whose_writes_were_rolled_back_are_done_again(app, sql, url, commit_after, redone):
    seen = []

    @app.task(retry=0)
    def bump():
        with psycopg.connect(url) as conn:
            for (thing,) in each(sources.batched(things(conn), 1)):
                if thing.id == 7 and seen.count(6) == 1:
                    raise ConnectionError
                seen.append(thing.id)
                conn.execute(BUMP, [thing.id])
                if thing.id in commit_after:
                    conn.commit()

    work_once_each(app, sql, bump)
    assert seen == [1, 2, 3, 4, 5, 6, *redone, 7, 8, 9, 10]


def test_an_async_connection_whose_body_commits_before_it_writes(app, sql, url):
    failures = [ConnectionError()]

    @app.task(retry=0)
    async def bump():
        async with await psycopg.AsyncConnection.connect(url) as conn:
            async for thing in each(things(conn)):
                if thing.id == 4:
                    await conn.commit()
                if thing.id == 7 and failures:
                    raise failures.pop()
                await conn.execute(BUMP, [thing.id])

    work_once_each(app, sql, bump)


def test_a_commit_after_the_loop_finishes_it_and_max_runtime_waits_for_that(app, sql, url):
    snoozes = [Snooze(0)]

    @app.task(max_attempts=1)
    def bump():
        current_job().stop("overtime")
        with psycopg.connect(url) as conn:
            for thing in each(things(conn)):
                conn.execute(BUMP, [thing.id])
        if snoozes:
            raise snoozes.pop()

    work_once_each(app, sql, bump)


def test_a_transaction_that_only_reads_holds_no_cursor_back(app, sql, url):
    runs = []

    @app.task(max_attempts=1)
    def bump():
        runs.append(current_job().stop("overtime"))
        with psycopg.connect(url) as conn:
            for thing in each(things(conn)):
                conn.execute("select 1")
                sql.execute(BUMP, [thing.id])

    work_once_each(app, sql, bump)
    assert len(runs) == 11
