"""Loops in real jobs: stopped, cancelled, killed and frozen."""

import os
import random
import signal
import time
from datetime import datetime

import pytest
from waits import until

from jobkeep import current_job, each, sources
from jobkeep.testing import run_interrupted

COUNTING = """
    from jobkeep import each, sources

    def step(n):
        note("item", n=n)
        state = current_job().state
        state["sum"] = state.get("sum", 0) + n
        return 0 if is_open("hurry") else 0.02

    def count():
        for n in each(sources.times(1500)):
            time.sleep(step(n))
        return current_job().state["sum"]

    async def acount():
        async for n in each(sources.times(1500)):
            await asyncio.sleep(step(n))
        return current_job().state["sum"]

    tasks = dict(
        thread=app.task(count, name="thread"),
        process=app.task(count, name="process", process=True),
        coroutine=app.task(acount),
    )
"""

BANK = """
    import psycopg
    from jobkeep import each, sources

    commit = psycopg.Transaction.__exit__

    def freeze_at(point):
        if is_open(point):
            (FOLDER / point).unlink()
            note("frozen")
            os.killpg(0, signal.SIGSTOP)

    @app.task(process={process})
    def pay():
        with psycopg.connect(app.url, prepare_threshold=None) as conn:
            source = sources.rows(conn, f"select * from {{app.schema}}.transfer", page_size=50)
            with each(source, connection=conn) as transfers:
                for transfer in transfers:
                    conn.execute(f"set local search_path = {{app.schema}}")
                    conn.execute("update account set balance = balance - %s where id = 1", [transfer.amount])
                    if transfer.id == 5:
                        freeze_at("body")
                        psycopg.Transaction.__exit__ = lambda *args: freeze_at("commit") or commit(*args)
                    time.sleep(0 if is_open("hurry") else 0.01)
                    conn.execute("update account set balance = balance + %s where id = 2", [transfer.amount])
                    conn.execute("insert into receipt values (%s)", [transfer.id])
"""


@pytest.mark.parametrize("kind", ["thread", "process", "coroutine"])
def test_shutdown_redoes_nothing_and_a_kill_only_what_was_unsaved(app, project, kind):
    tasks = project(COUNTING)
    handle = tasks.tasks[kind].enqueue()
    worker = tasks.worker()
    until(tasks.notes)
    worker.terminate()
    worker.wait(30)
    job, stopped_at = app.jobs.get(handle.id), len(tasks.notes())
    assert (job.state, job.errors, job.progress.done, job.progress.total) == ("ready", [], stopped_at, 1500)

    worker = tasks.worker()
    progress = until(lambda: (p := app.jobs.get(handle.id).progress).done > stopped_at + 5 and p)
    assert 0 < progress.rate < 60 and progress.seconds_left > 10
    worker.kill()
    until(lambda: app.jobs.get(handle.id).state == "ready")
    saved, killed_at = app.jobs.get(handle.id).progress.done, len(tasks.notes())
    tasks.open("hurry")
    tasks.worker()
    assert handle.result(60) == sum(range(1500))
    assert [note["n"] for note in tasks.notes()] == [*range(killed_at), *range(saved, 1500)]
    assert {note["attempt"] for note in tasks.notes()} == {1}


def test_a_frozen_workers_late_cursor_is_not_saved(project, sql):
    tasks = project("""
        from jobkeep import sources

        @app.task
        def count():
            for n in jobkeep.each(sources.times(3)):
                note("item", n=n)
                wait_for(f"{n} {os.getpid()}")
    """)
    handle = tasks.count.enqueue()
    frozen = tasks.worker(lease=1)
    until(tasks.notes)
    os.killpg(frozen.pid, signal.SIGSTOP)
    successor = tasks.worker()
    until(lambda: len(tasks.notes()) == 2)

    for n in range(3):
        tasks.open(f"{n} {frozen.pid}")
    os.killpg(frozen.pid, signal.SIGCONT)
    frozen.terminate()
    frozen.wait(30)
    assert sql.execute("select state, checkpoint from job").fetchone() == ("running", None)
    for n in range(3):
        tasks.open(f"{n} {successor.pid}")
    handle.result(30)


@pytest.fixture
def bank(sql):
    sql.execute("""
        create table account as select id, 0 as balance from generate_series(1, 2) id;
        create table transfer as select id, id as amount from generate_series(1, 400) id;
        create table receipt (id int)
    """)
    return lambda: [id for (id,) in sql.execute("select id from receipt order by id")]


def assert_paid_once(sql, receipts):
    assert receipts() == list(range(1, 401))
    assert sql.execute("select balance from account order by id").fetchall() == [(-80200,), (80200,)]


@pytest.mark.parametrize("process", [False, True])
def test_transfers_happen_once_under_random_kills(sql, project, bank, process):
    tasks, pauses = project(BANK.format(process=process)), random.Random(3)
    handle = tasks.pay.enqueue()
    for _ in range(3):
        paid, worker = len(bank()), tasks.worker()
        until(lambda paid=paid: len(bank()) > paid + 1)
        time.sleep(pauses.uniform(0, 0.1))
        worker.kill()
        worker.wait()
    tasks.open("hurry")
    tasks.worker()
    handle.result(60)
    assert_paid_once(sql, bank)


@pytest.mark.parametrize("point", ["body", "commit"])
def test_a_frozen_worker_loses_its_locks_and_changes_nothing_when_it_wakes(app, sql, project, bank, point):
    tasks = project(BANK.format(process=False))
    tasks.open(point)
    tasks.open("hurry")
    handle = tasks.pay.enqueue()
    frozen = tasks.worker(lease=2)
    until(lambda: tasks.notes("frozen"))
    tasks.worker()
    handle.result(60)
    before = app.jobs.get(handle.id)
    os.killpg(frozen.pid, signal.SIGCONT)
    frozen.terminate()
    frozen.wait(30)
    assert app.jobs.get(handle.id) == before
    assert_paid_once(sql, bank)


def test_cancel_stops_between_items_retry_resumes_and_restart_starts_over(app):
    begun, ended, pause = [], [], [0.02]

    @app.task
    def count():
        for n in each(sources.times(1000)):
            begun.append(n)
            time.sleep(pause[0])
            ended.append(n)

    def cancel_soon():
        begun.clear()
        ended.clear()
        until(lambda: ended)
        app.jobs.cancel(id=handle.id)
        until(lambda: app.jobs.get(handle.id).state == "cancelled")
        assert begun == ended == list(range(len(begun))) and len(begun) < 1000

    handle = count.enqueue()
    with app.running():
        cancel_soon()
    app.jobs.retry(id=handle.id, restart=True)
    with app.running():
        cancel_soon()
        pause[0] = 0
        app.jobs.retry(id=handle.id)
        handle.result(30)
    assert begun == list(range(1000))


def test_progress_resets_the_attempt_count_and_no_progress_does_not(app):
    failed = []

    @app.task(max_attempts=2, retry=0)
    def flaky():
        for n in each(sources.times(9)):
            if (n and n not in failed) or n == 5:
                failed.append(n)
                raise RuntimeError

    handle = flaky.enqueue()
    with app.running():
        until(lambda: app.jobs.get(handle.id).state == "failed")
    assert failed == [1, 2, 3, 4, 5, 5]


def test_a_setup_that_outlasts_max_runtime_still_gets_through(app):
    runs = []

    @app.task(max_runtime=0.01, max_attempts=1)
    def slow():
        until(lambda: current_job().stopping)
        runs.append([])
        for n in each(sources.times(2)):
            runs[-1].append(n)

    with app.running():
        slow.enqueue().result(30)
    assert runs == [[0], [1], []]


def test_a_bad_cursor_or_source_fails_without_retry(app, tmp_path):
    (tmp_path / "bad.csv").write_text("a,a\n")

    @app.task(retry=0)
    def loop(csv: bool):
        list(each(sources.csv(tmp_path / "bad.csv") if csv else lambda _: [(1, datetime.now())]))

    handles = [loop.enqueue(False), loop.enqueue(True)]
    app.work(until_idle=True)
    jobs = [app.jobs.get(handle.id) for handle in handles]
    assert [(job.state, len(job.errors)) for job in jobs] == [("failed", 1)] * 2
    assert "has type datetime" in jobs[0].error.message


def test_a_throttled_job_waits_in_the_queue(app):
    seen = []

    @app.task
    def gentle():
        seen.extend(each(sources.throttle(sources.times(5), when=lambda: len(seen) == 2, backoff=600)))

    handle = gentle.enqueue()
    app.work(until_idle=True)
    job = app.jobs.get(handle.id)
    assert (job.state, job.errors, job.progress.done, job.progress.total) == ("scheduled", [], 2, 5)


def test_a_tasks_own_progress_wins_and_a_finished_loop_knows_its_total(app):
    @app.task
    def loop(own: bool):
        for _ in each(lambda _: [("a", 1), ("b", 2)]):
            if own:
                current_job().progress(70, 100)

    handles = [loop.enqueue(True), loop.enqueue(False)]
    app.work(until_idle=True)
    progress = [app.jobs.get(handle.id).progress for handle in handles]
    assert [(p.done, p.total) for p in progress] == [(70, 100), (2, 2)]


def test_the_test_helper_gives_each_run_fresh_arguments(app):
    @app.task
    def join(words: list[str]) -> str:
        words.reverse()
        state = current_job().state
        for word in each(sources.items(words)):
            state["text"] = state.get("text", "") + word
        return state["text"]

    assert run_interrupted(join, ["a", "b", "c"]) == "cba"
