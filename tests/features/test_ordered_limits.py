import asyncio

import pytest
from waits import until

from jobkeep import Limit, current_job

IN_ORDER = Limit(ordered=True, by="key", name="accounts")


@pytest.fixture
def step(watch):
    async def step(key: int, n: int, fails: bool = False):
        with watch((key, n), key):
            await asyncio.sleep(0)
            if fails and current_job().attempt == 1:
                raise ValueError

    return step


def order_of(watch, key):
    return [n for started_key, n in watch.started if started_key == key]


@pytest.mark.parametrize("producer", ["knows the limit", "by name"])
def test_a_keys_jobs_run_one_at_a_time_by_id(app, another_app, workers, watch, step, producer):
    tasks = [app.task(name=name, limit=IN_ORDER, retry=0.02)(step) for name in ("debit", "credit")]
    if producer == "by name":
        tasks = [another_app().task(name=task.name)(step) for task in tasks]
    app.queues.pause("default")
    app.enqueue_many(
        tasks[n % 3 == 0].using(priority=n % 2).prepare(key, n, fails=n == 7)
        for n in range(20)
        for key in range(5)
    )
    with workers(3, concurrency=3):
        app.queues.resume("default")
        until(lambda: app.jobs.count(state="succeeded") == 100)
    assert watch.peak == dict.fromkeys(range(5), 1)
    for key in range(5):
        assert order_of(watch, key) == sorted([*range(20), 7])


def test_a_job_that_is_retrying_holds_its_key_until_it_stops(app, workers, watch, step):
    task = app.task(limit=IN_ORDER, retry=3600)(step)
    first, second = task.enqueue(1, 0, fails=True), task.enqueue(1, 1)
    with workers():
        until(lambda: first.get().state == "scheduled")
        task.enqueue(2, 0).result(30)
        assert second.get().state == "ready"
        first.cancel()
        second.result(30)


def test_the_holder_goes_before_any_number_of_jobs_that_committed_late(
    app, workers, watch, step, transaction
):
    task = app.task(limit=IN_ORDER, retry=3600)(step)
    connection = transaction()
    late = app.enqueue_many((task.prepare(1, n) for n in range(150)), connection=connection)
    holder = task.enqueue(1, 150, fails=True)
    with workers():
        until(lambda: holder.get().state == "scheduled")
        connection.commit()
        app.jobs.retry(id=holder)
        late[-1].result(30)
    assert order_of(watch, 1) == [150, 150, *range(150)]


def test_an_earlier_job_that_no_worker_takes_holds_the_key_until_it_is_cancelled(
    app, another_app, workers, step, drain
):
    elsewhere = another_app()
    other = elsewhere.task(name="other", limit=IN_ORDER)(step)
    drain(elsewhere)
    task = app.task(limit=IN_ORDER)(step)
    earlier, later = other.enqueue(1, 0), task.enqueue(1, 1)
    with workers():
        task.enqueue(2, 0).result(30)
        assert later.get().state == "ready"
        earlier.cancel()
        later.result(30)


def test_a_job_waits_for_an_earlier_one_that_another_worker_is_still_sorting(
    app, another_app, workers, watch, step, transaction
):
    task = app.task(name="step", limit=IN_ORDER)(step)
    earlier = another_app().task(name="step")(step).enqueue(1, 0)
    sorter = transaction()
    sorter.execute(f"select from {app.schema}.job where id = %s for update", [earlier.id])
    later = task.enqueue(1, 1)
    with workers():
        task.enqueue(2, 0).result(30)
        sorter.rollback()
        later.result(30)
    assert order_of(watch, 1) == [0, 1]


def test_a_job_does_not_pass_an_older_one_that_is_being_sorted(
    app, another_app, workers, watch, step, transaction
):
    app.task(name="step", limit=IN_ORDER)(step)
    plain = app.task(name="plain")(lambda: 1)
    unaware = another_app().task(name="step")(step)
    first, *_ = app.enqueue_many(unaware.prepare(0, n) for n in range(5))
    sorter = transaction()
    sorter.execute(f"select from {app.schema}.job where id = %s for update", [first.id])
    with workers(1, concurrency=2):
        assert plain.enqueue().result(30) == 1
        assert order_of(watch, 0) == []
        sorter.rollback()
        until(lambda: app.jobs.count(state="succeeded") == 6)
    assert order_of(watch, 0) == [0, 1, 2, 3, 4]
