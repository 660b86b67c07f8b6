"""`each(connection=)` under a worker in this process."""

import asyncio
import time

import asyncpg
import psycopg
import pytest
from waits import until

import jobkeep
from jobkeep import current_job, each
from jobkeep.sources import rows, times
from jobkeep.testing import run_interrupted


class Boom(Exception):
    pass


@pytest.fixture
def conn(app, sql):
    sql.execute("create table public.entry (n int unique deferrable initially deferred)")
    with psycopg.connect(app.url, prepare_threshold=None) as conn:
        yield conn
    sql.execute("drop table public.entry")


def entries(sql):
    return [n for (n,) in sql.execute("select n from public.entry order by n")]


def run(app, function, **options):
    handle = app.task(function, **{"name": "loop", "retry": 0, "max_attempts": 2, **options}).enqueue()
    with app.running():
        until(lambda: app.jobs.get(handle.id).state.final)
    return app.jobs.get(handle.id)


def test_an_exception_rolls_back_the_item_with_its_state_and_inner_loops(app, sql, conn):
    def task():
        job = current_job()
        try:
            with each(times(3), connection=conn) as numbers:
                for n in numbers:
                    for digit in each(times(2)):
                        conn.execute("insert into entry values (%s)", [n * 10 + digit])
                        job.state["count"] = job.state.get("count", 0) + 1
                    if n == 1 and not job.resumed:
                        raise Boom
        except Boom:
            list(each(times(1), name="saves the state"))
            raise
        return job.state["count"]

    assert run(app, task).result == 6
    assert entries(sql) == [0, 1, 10, 11, 20, 21]


def test_break_commits_and_a_resume_does_not_run_on_past_it(app, sql, conn):
    def task():
        with each(times(9), connection=conn) as numbers:
            for n in numbers:
                conn.execute("insert into entry values (%s)", [n])
                if n == 2:
                    break
        if not current_job().resumed:
            raise Boom

    assert run(app, task).state == "succeeded"
    assert entries(sql) == [0, 1, 2]


def test_an_item_whose_commit_fails_is_not_counted(app, sql, conn):
    def task():
        with each(times(3), connection=conn) as numbers:
            for n in numbers:
                conn.execute("insert into entry values (%s)", [n if current_job().resumed else 0])

    job = run(app, task)
    assert (job.state, job.errors[0].type.rpartition(".")[2]) == ("succeeded", "UniqueViolation")
    assert entries(sql) == [0, 1, 2]


def test_nothing_is_saved_over_a_commit_whose_answer_was_lost(app, sql, conn, monkeypatch):
    leave = psycopg.Transaction.__exit__

    def commit_and_lose_the_answer(transaction, *outcome):
        monkeypatch.undo()
        leave(transaction, *outcome)
        raise psycopg.OperationalError

    def task():
        try:
            with each(times(3), connection=conn) as numbers:
                for n in numbers:
                    conn.execute("insert into entry values (%s)", [n])
                    if n == 1:
                        monkeypatch.setattr(psycopg.Transaction, "__exit__", commit_and_lose_the_answer)
        except psycopg.OperationalError:
            list(each(times(3), name="next"))

    job = run(app, task)
    assert (job.state, len(job.errors)) == ("succeeded", 1)
    assert "OutcomeUnknown" in job.errors[0].type
    assert entries(sql) == [0, 1, 2]


@pytest.mark.parametrize(
    "level", [psycopg.IsolationLevel.REPEATABLE_READ, psycopg.IsolationLevel.SERIALIZABLE]
)
def test_stricter_isolation_does_not_clash_with_the_saving_of_progress(app, sql, conn, level):
    conn.isolation_level = level
    shown = []

    def task():
        with each(times(2), connection=conn) as numbers:
            for n in numbers:
                conn.execute("insert into entry values (%s)", [n])
                time.sleep(0.7)
                shown.append(app.jobs.get(current_job().id).progress)

    job = run(app, task)
    assert (job.state, job.errors, shown[1].done) == ("succeeded", [], 1)
    assert entries(sql) == [0, 1]


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_async_connections(app, sql, conn, driver):
    async def task():
        if driver == "asyncpg":
            conn = await asyncpg.connect(app.url, statement_cache_size=0)
        else:
            conn = await psycopg.AsyncConnection.connect(app.url, prepare_threshold=None)
        try:
            async with each(rows(conn, "select generate_series(0, 9) as id"), connection=conn) as found:
                async for row in found:
                    await conn.execute(f"insert into entry values ({row.id})")
                    if row.id == 2 and not current_job().resumed:
                        raise Boom
                    if row.id == 4:
                        break
        finally:
            await conn.close()

    assert run(app, task).state == "succeeded"
    assert entries(sql) == [0, 1, 2, 3, 4]


def test_a_connection_to_another_database_is_refused(app, jobkeep_database_url):
    def task():
        with psycopg.connect(jobkeep_database_url) as other, each(times(1), connection=other):
            pass

    assert "leads to another" in run(app, task).error.message
    with jobkeep.App(jobkeep_database_url, schema=app.schema) as twin:
        twin.migrate()
    assert "leads to another" in run(app, task, name="again").error.message


def test_misuse_is_refused(conn):
    def refused(message):
        return pytest.raises(jobkeep.ConfigurationError, match=message)

    async def async_block():
        async with each(times(1), connection=conn):
            pass

    with refused("write `with each"):
        list(each(times(1), connection=conn))
    with refused("write `with each"):
        asyncio.run(async_block())
    with refused("the source left"), each(lambda _: conn.execute("select 1, 1"), connection=conn) as found:
        list(found)
    with refused("is in a transaction"), each(times(1), connection=conn):
        pass
    conn.rollback()
    with refused("the loop's body ended"), each(times(1), connection=conn) as numbers:
        for _ in numbers:
            conn.execute("rollback")


@pytest.mark.parametrize("call", [run_interrupted, lambda task: task()], ids=["interrupted", "directly"])
def test_items_have_transactions_without_a_worker_too(sql, conn, call):
    def task():
        for tens in each(times(3)):
            with each(times(2), connection=conn) as digits:
                for digit in digits:
                    conn.execute("insert into entry values (%s)", [tens * 10 + digit])
                    if (tens, digit) == (2, 1):
                        raise Boom

    with pytest.raises(Boom):
        call(task)
    assert entries(sql) == [0, 1, 10, 11, 20]
