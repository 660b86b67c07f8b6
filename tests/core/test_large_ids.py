"""Ids and fencing tokens beyond 32 bits."""

import pytest
from waits import until

START = 3_000_000_000

TASKS = """
@app.task(retry=0, limit=jobkeep.Limit(concurrency=1))
def fails_once():
    if current_job().attempt == 1:
        raise ValueError
    return current_job().id

@app.task(max_attempts=1)
async def waits():
    note("start")
    while not is_open("go"):
        await asyncio.sleep(0.02)
    return current_job().id

@app.task
def report():
    return list(app.bundles.get(current_job().bundle).results())
"""


@pytest.fixture
def tasks(project, sql):
    sql.execute("select setval('job_id', %s), setval('claim_token', %s)", [START, START])
    return project(TASKS)


def test_claim_retry_rescue_shutdown_and_bundles(app, tasks):
    members = [tasks.fails_once.prepare(), tasks.waits.prepare()]
    bundle = app.enqueue_bundle("large", members, then=tasks.report.prepare())
    waiting, retried = app.jobs.list(bundle=bundle)
    dependent = tasks.fails_once.using(after=[bundle, retried]).enqueue()
    assert min(bundle.id, waiting.id, retried.id) > START

    killed = tasks.worker()
    until(lambda: tasks.notes() and app.bundles.get(bundle).succeeded)
    killed.kill()
    stopped = tasks.worker(grace=0)
    until(lambda: len(tasks.notes()) == 2)
    stopped.terminate()
    assert stopped.wait(30) == 0
    job = app.jobs.get(waiting)
    assert (job.state, job.attempt, job.crashes) == ("ready", 0, 1)

    tasks.open("go")
    tasks.app.work(until_idle=True)
    assert app.jobs.get(app.bundles.get(bundle).then_job).result == [retried.id, waiting.id]
    assert (app.jobs.get(retried).attempt, dependent.result(0)) == (2, dependent.id)
    assert app.jobs.prune(0) == 4
