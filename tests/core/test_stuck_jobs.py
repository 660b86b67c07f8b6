"""Jobs that will not stop."""

import signal

from projects import is_alive
from waits import until

TASKS = """
@app.task(timeout=0.1, max_attempts=2, retry=0)
def hangs_once():
    note("hang")
    if current_job().attempt == 1:
        time.sleep(600)

@app.task
def hangs():
    note("hang")
    time.sleep(600)

@app.task(timeout=0.1, max_attempts=1)
async def blocks_the_loop():
    await asyncio.sleep(0)
    note("block")
    time.sleep(600)

@app.task
async def neighbour():
    note("neighbour")
    while not is_open("go"):
        await asyncio.sleep(0.02)
    return current_job().stopping

@app.task
def quick():
    return os.getpid()
"""


def test_a_process_with_stuck_threads_is_replaced_and_its_other_jobs_finish(project, sql):
    tasks = project(TASKS)
    neighbour, timed_out, cancelled = (t.enqueue() for t in (tasks.neighbour, tasks.hangs_once, tasks.hangs))
    supervisor = tasks.supervisor("--grace=0s", "-c3")
    until(lambda: len(tasks.notes()) == 3)
    old = tasks.notes()[0]["pid"]
    tasks.app.jobs.cancel(id=cancelled)

    assert tasks.quick.enqueue().result(40) != old
    assert [handle.get().state for handle in (neighbour, timed_out, cancelled)] == ["running"] * 3
    tasks.open("go")
    assert neighbour.result(20) is False
    job = timed_out.wait(30)
    assert not is_alive(old)
    assert (job.state, job.attempt, job.crashes) == ("succeeded", 2, 0)
    assert [error.type for error in job.errors] == ["TimeoutError"]
    assert cancelled.wait(20).state == "cancelled"
    assert len(tasks.notes("neighbour")) == 1
    until(lambda: sql.execute("select from worker").rowcount == 1)
    supervisor.terminate()
    assert supervisor.wait(20) == 0


def test_a_timeout_ends_a_task_that_blocks_the_loop_for_ever(project):
    tasks = project(TASKS)
    neighbour, blocker = tasks.neighbour.enqueue(), tasks.blocks_the_loop.enqueue()
    supervisor = tasks.supervisor("--grace=0s", "--until-idle")
    job = blocker.wait(60)
    assert (job.state, job.error.type) == ("failed", "TimeoutError")
    tasks.open("go")
    job = neighbour.wait(30)
    assert (job.state, job.attempt, job.crashes) == ("succeeded", 1, 0)
    assert supervisor.wait(30) == 0


def test_a_third_interrupt_ends_a_worker_whose_loop_is_blocked(project):
    tasks = project(TASKS)
    handle = tasks.blocks_the_loop.enqueue()
    worker = tasks.worker()
    until(lambda: tasks.notes("block"))
    until(lambda: worker.send_signal(signal.SIGINT) or worker.poll() is not None, every=0.2)
    assert worker.returncode == -signal.SIGINT
    until(lambda: handle.get().state == "ready")
