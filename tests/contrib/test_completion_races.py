"""Orders of events around `complete` that are too narrow to reach through a worker."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg import IsolationLevel
from psycopg.types.json import Jsonb
from waits import until

CLAIM = 7


@pytest.fixture
def running(app, sql):
    """`running(count)` gives the ids of new jobs that are claimed."""
    task = app.task(lambda: None, name="pay")

    def running(count):
        ids = [task.enqueue().id for _ in range(count)]
        sql.execute("update job set state = 'running', claim = %s, attempt = 1", [CLAIM])
        return ids

    return running


@pytest.fixture
def begin(app):
    """`begin(level)` gives a connection whose transaction has taken its snapshot."""
    with contextlib.ExitStack() as stack:

        def begin(level):
            connection = stack.enter_context(psycopg.connect(app.url))
            connection.isolation_level = level
            connection.execute("select 1")
            return connection

        yield begin


def complete(app, connection, job_id):
    [identity] = connection.execute(f"select {app.schema}.identity()").fetchone()
    request = Jsonb({"id": job_id, "claim": CLAIM, "identity": identity})
    return connection.execute(f"select {app.schema}._complete(%s, '1')", [request]).fetchone()[0]


@pytest.mark.parametrize("kind", ["failed", "cancelled", "retry"])
def test_an_outcome_waits_for_the_commit_of_an_old_snapshot(app, sql, superuser, running, begin, kind):
    [job_id] = running(1)
    connection = begin(IsolationLevel.REPEATABLE_READ)
    sql.execute("update job set progress = null")
    assert complete(app, connection, job_id) == "noted"
    outcome = Jsonb({"id": job_id, "claim": CLAIM, "kind": kind})
    blockers = f"select pg_blocking_pids({sql.info.backend_pid})"
    with ThreadPoolExecutor() as pool:
        recording = pool.submit(sql.execute, "select _record(%s, null)", [outcome])
        until(lambda: recording.done() or superuser.execute(blockers).fetchone()[0])
        connection.commit()
        recording.result()
    job = app.jobs.get(job_id)
    assert (job.state, job.result) == ("succeeded", 1)


def test_serializable_completions_of_different_jobs_do_not_conflict(app, running, begin):
    connections = {job_id: begin(IsolationLevel.SERIALIZABLE) for job_id in running(3)}
    for job_id, connection in connections.items():
        assert complete(app, connection, job_id) is True
    for connection in reversed(connections.values()):
        connection.commit()
    assert app.jobs.count(state="succeeded") == 3
