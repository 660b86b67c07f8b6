import pytest
from waits import until

import jobkeep
from jobkeep import current_job


@pytest.fixture
def gather(app):
    @app.task(name="gather")
    def gather():
        return list(current_job().awaited_results().values())

    return gather


def test_a_job_waits_for_jobs_and_bundles_finished_or_not_and_reads_their_results(app, echo, gather, drain):
    done = [echo.enqueue(1), app.enqueue_bundle("done", [echo.prepare(2)])]
    drain()
    pending = [app.enqueue_bundle("pending", map(echo.prepare, (3, 4))), echo.enqueue(5)]
    last = gather.using(after=done + pending).enqueue()
    assert last.get().state == "waiting"
    assert echo.using(after=done).enqueue().get().state == "ready"
    drain()
    assert last.result(0) == [1, 2, 3, 4, 5]


def test_a_chain_runs_in_order_on_several_workers(app, workers, watch):
    @app.task
    async def link(n: int):
        with watch(n):
            pass

    with workers(2):
        last = None
        for n in range(100):
            last = link.using(after=last, priority=n).enqueue(n)
        last.result(30)
    assert watch.started == list(range(100))


def test_fan_out_and_in_while_workers_are_busy(app, workers, echo, gather):
    with workers(2, concurrency=200):
        root = echo.enqueue()
        middle = app.enqueue_many(echo.using(after=root).prepare(n) for n in range(2500))
        assert gather.using(after=middle).enqueue().result(60) == list(range(2500))


def test_failure_cancels_dependents_unless_they_run_anyway(app, echo, fail, gather, drain):
    good, bad = echo.enqueue(1), fail.enqueue()
    bundle = app.enqueue_bundle("half", [echo.prepare(2), fail.prepare()])
    child = echo.using(after=[good, bad]).enqueue()
    doomed = [child, *(echo.using(after=target).enqueue() for target in (child, bundle, 10**15))]
    anyway = gather.using(after=[good, bad, bundle, child], after_failure="run").enqueue()
    drain()
    assert {(job.get().state, job.get().error.type) for job in doomed} == {("cancelled", "DependencyFailed")}
    assert str(bad.id) in child.get().error.message
    assert anyway.result(0) == [1, 2]


def test_a_cancelled_dependent_stays_so_until_it_is_retried(app, echo, drain):
    first = echo.enqueue(1)
    second = echo.using(after=first).enqueue(2)
    first.cancel()
    app.jobs.retry(id=second)
    assert second.get().state == "cancelled"
    app.jobs.retry(id=first)
    assert second.get().state == "cancelled"
    app.jobs.retry(id=second)
    assert second.get().state == "waiting"
    drain()
    assert second.result(0) == 2


@pytest.mark.parametrize("ends_by", ["cancel", "failure"])
def test_a_long_chain_is_cancelled_to_its_end(app, echo, fail, transaction, drain, ends_by):
    connection = transaction()
    last = first = fail.using(connection=connection).enqueue()
    bundle = app.enqueue_bundle("chain", [echo.using(after=first).prepare()], connection=connection)
    for _ in range(1200):
        last = echo.using(after=last, bundle=bundle, connection=connection).enqueue()
    connection.commit()
    assert app.jobs.delete(id=0) == 0  # settles what the transaction left
    first.cancel() if ends_by == "cancel" else drain()
    assert bundle.wait(0).cancelled == 1201


@pytest.mark.parametrize("kind", ["job", "bundle"])
def test_a_repeatable_read_caller_may_wait_for_what_stopped_unseen(app, echo, transaction, drain, kind):
    target = echo.enqueue() if kind == "job" else app.enqueue_bundle("b", [echo.prepare()])
    connection = transaction(repeatable_read=True)
    drain()
    waiter = echo.using(after=target, connection=connection).enqueue(1)
    connection.commit()
    drain()
    assert waiter.result(0) == 1


def test_a_repeatable_read_caller_may_wait_for_a_job_that_it_cannot_see(app, echo, transaction, drain):
    connection = transaction(repeatable_read=True)
    waiter = echo.using(after=echo.enqueue(), connection=connection).enqueue(1)
    connection.commit()
    drain()
    assert waiter.result(0) == 1


def test_a_target_may_stop_while_its_waiter_is_uncommitted(app, workers, echo, transaction):
    target = echo.enqueue()
    connection = transaction()
    waiter = echo.using(after=target, connection=connection).enqueue(1)
    with workers():
        target.result(30)
        connection.commit()
        assert waiter.result(30) == 1


def test_a_target_that_a_transaction_has_locked_is_watched_later(app, workers, echo, transaction):
    target = echo.using(debounce=0).enqueue()
    connection = transaction()
    echo.using(debounce=0, connection=connection).enqueue()
    waiter = echo.using(after=target).enqueue(1)
    with workers():
        assert echo.using(after=echo.enqueue()).enqueue(2).result(30) == 2
        connection.commit()
        assert waiter.result(30) == 1


def test_a_doomed_job_that_a_transaction_has_locked_is_cancelled_later(app, workers, echo, fail, transaction):
    target = fail.enqueue()
    waiter = echo.using(after=target, unique="k").enqueue()
    connection = transaction()
    echo.using(unique="k", connection=connection).enqueue()
    with workers():
        target.wait(30)
        connection.commit()
        with pytest.raises(jobkeep.JobCancelled):
            waiter.result(30)


def test_run_after_still_holds_once_the_wait_is_over(app, echo, drain):
    waiter = echo.using(after=echo.enqueue(), run_after=3600).enqueue()
    drain()
    assert waiter.get().state == "scheduled"


def test_deleting_a_target_cancels_its_waiter_only_if_it_had_not_succeeded(app, echo, transaction, drain):
    done = echo.enqueue()
    drain()
    pending = echo.enqueue()
    connection = transaction()
    waiters = [echo.using(after=target, connection=connection).enqueue() for target in (done, pending)]
    connection.commit()
    app.jobs.delete(id=[done, pending])
    assert [waiter.get().state for waiter in waiters] == ["ready", "cancelled"]


def test_pruning_spares_awaited_results_and_then_leaves_nothing(app, echo, gather, drain, sql):
    targets = [echo.using(once="k").enqueue(1), app.enqueue_bundle("b", [echo.prepare(2)])]
    waiter = gather.using(after=targets, queue="later").enqueue()
    drain()
    assert app.jobs.prune(0) == 0
    drain(queues=["later"])
    assert waiter.result(0) == [1, 2]
    assert app.jobs.prune(0) == 3
    for table in ("job", "history", "bundle", "dependency", "chore", "once"):
        assert sql.execute(f"select count(*) from {table}").fetchone() == (0,), table


def test_a_waiter_enqueued_just_as_its_target_ends_is_never_lost(app, workers, echo):
    with workers(2):
        for n in range(200):
            echo.using(after=echo.enqueue()).enqueue(n)
        until(lambda: app.jobs.count(state="succeeded") == 400)
