import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import pytest

import jobkeep
from jobkeep import Limit, Snooze, current_job
from jobkeep.testing import inline, record

NOON = datetime(2027, 3, 26, 12, tzinfo=UTC)


@pytest.fixture
def app(monkeypatch):
    """An app with no database to find."""
    monkeypatch.delenv("JOBKEEP_DATABASE_URL", raising=False)
    monkeypatch.delenv("DATABASE_URL", raising=False)
    return jobkeep.App()


def test_record_encodes_as_production_and_runs_nothing(app):
    @app.task
    def send(to: str, on: date):
        raise AssertionError

    with record(app) as queue:
        handle = send.enqueue("a\0b", date(2027, 1, 2))
        send.using(run_after=60).enqueue("c", date(2027, 1, 3))
        with pytest.raises(jobkeep.ArgumentError):
            send.enqueue("d", "today")
        with pytest.raises(TimeoutError, match="runs no jobs"):
            handle.result()
        with pytest.raises(TimeoutError, match="30 seconds"):
            handle.result(30)
    assert [(job.state, job.args["to"]) for job in queue.jobs()] == [("ready", "ab"), ("scheduled", "c")]
    assert queue.jobs(state="ready")[0].repairs == [jobkeep.Repair("args", 1)]


def test_the_app_is_left_as_it_was(app):
    before = dict(vars(app))
    with inline(app):
        assert app.migrate() == []
        with pytest.raises(jobkeep.ConfigurationError, match="drain"):
            app.work()
        with record(app):
            app.enqueue_json("inner")
        assert app.jobs.count() == 0
    assert vars(app) == before


def test_jobs_run_before_enqueue_returns_and_on_its_thread(app):
    calls = []

    @app.task
    def countdown(n):
        if n:
            countdown.enqueue(n - 1)
        calls.append((n, threading.current_thread()))

    with inline(app):
        countdown.enqueue(2000)
        assert calls == [(n, threading.current_thread()) for n in range(2000, -1, -1)]
        with pytest.raises(jobkeep.ConfigurationError):
            current_job()


def test_waiting_skips_delays_up_to_its_timeout(app):
    @app.task
    def patient():
        if queue.now < NOON + timedelta(days=300):
            raise Snooze(timedelta(days=100))
        return "done"

    with inline(app, now=NOON) as queue:
        handle = patient.enqueue()
        with pytest.raises(TimeoutError):
            handle.result(timedelta(days=150))
        assert round((queue.now - NOON) / timedelta(days=1), 3) == 150
        assert (handle.result(), queue.now) == ("done", NOON + timedelta(days=300))


def test_a_wait_that_cannot_end_says_so(app):
    @app.task(every=60)
    def tick(): ...

    with inline(app):
        app.queues.pause("default")
        with pytest.raises(TimeoutError, match="paused"):
            tick.enqueue().result()


def test_arguments_that_no_worker_knows_fail_in_the_end(app):
    @app.task(name="old")
    def old(): ...

    with inline(app, now=NOON), pytest.raises(jobkeep.JobFailed, match="no parameter 'new'"):
        app.enqueue_json("old", '{"new": 1}').result()


def test_advance_runs_cron_across_a_clock_change(app):
    ticks = []

    @app.task(cron="30 2 * * *", timezone="Europe/Vienna")
    def nightly():
        ticks.append((current_job().scheduled_for, queue.now))

    with inline(app, now=NOON) as queue:
        assert queue.advance(timedelta(days=3)) == 3
    assert [f"{due:%d %H:%M}" for due, _ in ticks] == ["27 01:30", "28 01:00", "29 00:30"]
    assert all(due == ran for due, ran in ticks)


def test_a_rate_follows_the_clock(app):
    @app.task(limit=Limit(rate=100, per=60))
    def call(n): ...

    with inline(app, now=NOON) as queue:
        app.enqueue_many(call.prepare(n) for n in range(1000))
        assert app.jobs.count(state="succeeded") == 100
        assert (queue.advance(59), queue.advance(1), queue.advance(3600)) == (0, 100, 800)


def loop_bound_app(app):
    events = []

    @app.lifespan
    async def clients():
        events.append(asyncio.get_running_loop())
        yield
        events.append("closed")

    @app.task(retry=60)
    async def fetch():
        assert current_job().attempt == 2
        return asyncio.get_running_loop() is events[0]

    return fetch, events


def test_async_tasks_share_a_loop_with_the_lifespan(app):
    fetch, events = loop_bound_app(app)
    threads = threading.active_count()
    with inline(app):
        assert fetch.enqueue().result() is True
    assert events[1:] == ["closed"]
    assert threading.active_count() <= threads


def test_async_callers_run_tasks_on_their_own_loop(app):
    fetch, events = loop_bound_app(app)

    @app.task
    async def parent():
        return await (await fetch.aenqueue()).aresult()

    async def main():
        async with inline(app, eager=False) as queue:
            handles = [await parent.aenqueue() for _ in range(5)]
            assert await asyncio.gather(*(handle.aresult() for handle in handles)) == [True] * 5
            await fetch.aenqueue()
            assert (await queue.adrain(), await queue.aadvance(60)) == (1, 1)
        assert events == [asyncio.get_running_loop(), "closed"]

    asyncio.run(main())


def test_a_blocking_enqueue_works_under_a_running_loop(app):
    @app.task
    async def answer():
        return 42

    async def main():
        with inline(app):
            return answer.enqueue().get().result

    assert asyncio.run(main()) == 42


def test_a_cancelled_caller_hands_its_job_back(app):
    @app.task
    async def slow():
        await asyncio.sleep(60)

    async def main():
        async with inline(app) as queue:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(slow.aenqueue(), 0.05)
        return queue.jobs()

    assert [(job.state, job.attempt) for job in asyncio.run(main())] == [("ready", 0)]


def test_ctrl_c_reaches_the_test(app):
    @app.task
    def interrupted():
        raise KeyboardInterrupt

    with inline(app), pytest.raises(KeyboardInterrupt):
        interrupted.enqueue()


def test_a_lifespan_that_fails_leaves_the_app_as_it_was(app):
    @app.lifespan
    def broken():
        raise OSError("no client")
        yield

    before = dict(vars(app))
    with pytest.raises(OSError, match="no client"), inline(app):
        pass
    assert vars(app) == before


def test_many_threads_enqueue_and_wait(app):
    @app.task(limit=Limit(concurrency=1))
    def double(n):
        return 2 * n

    with inline(app), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: double.enqueue(n).result(30), range(300))) == list(range(0, 600, 2))


def test_members_are_pruned_with_their_bundle(app):
    @app.task
    def member(): ...

    with inline(app, now=NOON) as queue:
        app.enqueue_bundle("b", [member.prepare(), member.using(run_after=timedelta(days=5)).prepare()])
        queue.advance(timedelta(days=10))
        assert app.jobs.prune() == 0
        queue.advance(timedelta(days=3))
        assert (app.jobs.prune(), app.bundles.list()) == (2, [])
