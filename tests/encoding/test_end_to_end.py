"""Unstorable data on every write path, through PostgreSQL and a worker."""

import json
import sys
from pathlib import Path

import psycopg
import pytest

import jobkeep
from jobkeep import Fail, Limit, Repair, UnstorableError, current_job, each

DIRTY = "a\0b\ud800😀\udfff"
CLEAN = "ab😀"


@pytest.fixture
def echo(app):
    return app.task(name="echo")(lambda value: value)


@pytest.fixture(autouse=True)
def all_that_is_stored_casts_to_jsonb(app, sql):
    yield
    sql.execute("select args::jsonb, result::jsonb, errors::jsonb from jobs")


def fields(job):
    return [repair.field for repair in job.repairs]


def warnings(caplog):
    return [
        r.getMessage() for r in caplog.records if r.name == "jobkeep" and "cannot store" in r.getMessage()
    ]


def test_arguments_and_origins_on_every_way_in(app, echo, caplog):
    value = {DIRTY: [DIRTY]}
    sender = echo.using(origin=DIRTY)
    with psycopg.connect(app.url) as connection:
        in_transaction = sender.using(connection=connection).enqueue(value)
    handles = [
        in_transaction,
        sender.enqueue(value),
        *app.enqueue_many([sender.prepare(value)] * 2),
        app.enqueue_json("echo", json.dumps({"value": value}), origin=DIRTY),
    ]
    app.work(until_idle=True)
    for job in map(jobkeep.Handle.get, handles):
        assert (job.result, job.origin, fields(job)) == ({CLEAN: [CLEAN]}, CLEAN, ["origin", "args"])
        assert sum(message.startswith(f"job {job.id}:") for message in warnings(caplog)) == 2
    assert value == {DIRTY: [DIRTY]}
    assert "😀" not in caplog.text


def test_a_bundle_survives_members_with_unstorable_outcomes(app, echo):
    @app.task(max_attempts=1)
    def member(kind):
        if kind == "error":
            raise ValueError(DIRTY)
        return DIRTY if kind == "text" else float("nan")

    members = [member.prepare(kind) for kind in ("error", "text", "nan")]
    bundle = app.enqueue_bundle("import", members, origin=DIRTY, then=echo.prepare(DIRTY))
    app.work(until_idle=True)
    bundle = bundle.wait(30)
    assert (bundle.origin, bundle.succeeded, bundle.failed) == (CLEAN, 1, 2)
    then = app.jobs.get(bundle.then_job)
    assert (then.result, then.origin, fields(then)) == (CLEAN, CLEAN, ["args"])


def test_refusals_leave_the_callers_transaction_usable(app, echo):
    strict = app.task(name="strict", unstorable="reject")(lambda value: None)
    limited = app.task(name="limited", limit=Limit(concurrency=1, by="key"))(lambda key, text: None)

    @app.task(name="read")
    def read(path: Path): ...

    with psycopg.connect(app.url) as connection:
        here = {"connection": connection}
        refused = [
            lambda: app.task(name="a\0")(lambda: None),
            lambda: app.enqueue_json("echo\0", **here),
            lambda: app.enqueue_bundle("a\0", [], **here),
            lambda: app.enqueue_bundle("a", [], origin="\0", **here),
            lambda: echo.using(queue="a\0"),
            lambda: echo.using(unique="a\0"),
            lambda: echo.using(once="a\ud800"),
            lambda: echo.using(origin="\0"),
            lambda: echo.using(unique=True, **here).enqueue("a\0"),
            lambda: echo.using(**here).enqueue({"a": 1, "a\0": 2}),
            lambda: limited.using(**here).enqueue("a\0", ""),
            lambda: read.using(**here).enqueue(Path("..\0/a")),
            lambda: strict.using(**here).enqueue("a\0"),
            lambda: strict.using(origin="a\0"),
            lambda: app.enqueue_json("echo", b"\0", **here),
            lambda: app.enqueue_json("echo", rb'{"value": {"a": 1, "a\u0000": 2}}', **here),
            lambda: app.enqueue_json("limited", rb'{"key": "a\u0000", "text": ""}', **here),
            lambda: app.enqueue_json("read", rb'{"path": "..\u0000/a"}', **here),
            lambda: app.enqueue_json("strict", rb'{"value": "\u0000"}', **here),
        ]
        for attempt in refused:
            with pytest.raises(UnstorableError):
                attempt()
        for payload in (b'{"value": ', b'{"value": 1e999999}'):
            with pytest.raises(jobkeep.ArgumentError):
                app.enqueue_json("echo", payload, **here)
        assert connection.info.transaction_status.name == "IDLE"
        limited.using(**here).enqueue("key", "te\0xt")
    assert [job.args for job in app.jobs.list()] == [{"key": "key", "text": "text"}]


def test_a_producer_that_lacks_the_task_follows_its_published_rules(app, echo):
    app.task(name="strict", unstorable="reject")(lambda value: None)

    @app.task(name="read")
    def read(value: Path): ...

    app.work(until_idle=True)
    with jobkeep.App(app.url, schema=app.schema) as producer:
        assert producer.enqueue_json("echo", rb'{"value": "a\u0000"}').get().args == {"value": "a"}
        for name in ("strict", "read"):
            with pytest.raises(UnstorableError):
                producer.enqueue_json(name, rb'{"value": "a\u0000"}')


def test_errors_are_stored_cleaned_and_the_job_retries(app, caplog):
    @app.task(retry=0)
    def flaky():
        if (attempt := current_job().attempt) < 3:
            raise ValueError(DIRTY if attempt == 1 else "\0")
        raise Fail("x" * 50_000_000, data={"k\0": "dirty", "k": DIRTY})

    handle = flaky.enqueue()
    app.work(until_idle=True)
    job = handle.get()
    first, empty, huge = job.errors
    assert (job.state, first.message, empty.message, huge.data) == (
        "failed",
        CLEAN,
        "(no message)",
        {"k": CLEAN},
    )
    assert CLEAN in first.traceback
    assert len(huge.message) < 20_000
    assert fields(job) == ["error.message", "error.traceback"] * 2 + ["error.data"]
    assert len(warnings(caplog)) == 5


def test_one_jobs_result_never_harms_those_saved_with_it(app):
    results = {
        "nested": {"pages": [{DIRTY: DIRTY}]},
        "colliding": {"k\0": "dirty", "k": "clean"},
        "nan": [float("nan")],
        "file": sys.__stdin__,
        "large": "x" * 33 * 2**20,
    }

    @app.task
    async def produce(name):
        return results.get(name, name)

    names = ["before", *results, "after"]
    handles = app.enqueue_many(produce.prepare(name) for name in names)
    app.work(until_idle=True)
    jobs = {name: handle.get() for name, handle in zip(names, handles, strict=True)}
    assert [jobs[name].result for name in ("before", "after")] == ["before", "after"]
    assert (jobs["nested"].result, jobs["nested"].repairs) == (
        {"pages": [{CLEAN: CLEAN}]},
        [Repair("result", 14)],
    )
    assert (jobs["colliding"].result, fields(jobs["colliding"])) == ({"k": "clean"}, ["result"])
    for name, cause in [("nan", "NaN"), ("file", "TextIOWrapper"), ("large", "32 MB")]:
        assert (jobs[name].state, jobs[name].attempt, jobs[name].error.type) == ("failed", 1, "ResultError")
        assert cause in jobs[name].error.message


def test_progress_is_repaired_and_a_cursor_is_not(app):
    cursors = []

    def source(cursor):
        cursors.append(cursor)
        yield from [(1, DIRTY), (2, "end")] if cursor is None else []

    @app.task(retry=0)
    def walk():
        for item in each(source):
            if item == 2:
                raise ValueError
        current_job().progress(1, message=DIRTY)

    handle = walk.enqueue()
    app.work(until_idle=True)
    job = handle.get()
    assert cursors == [None, DIRTY]
    assert (job.progress.message, job.repairs) == (CLEAN, [Repair("progress", 7)])


def test_an_origin_is_matched_verbatim(app, echo):
    app.enqueue_bundle("b", [echo.prepare(1)], origin="a\0b")
    assert app.jobs.list(origin="a\0b") == app.bundles.list(origin="a\0b") == []
    assert app.jobs.delete(origin="a\0b") == app.bundles.delete(origin="a\0b") == 0
    assert app.jobs.delete(origin="ab") == 1


def test_order_floats_and_big_numbers_survive_storage(app, echo, sql):
    value = {"z": 1.23e67, "a": [10**400, -0.0, 1.0, "\\u0000\n\r\t\u2028"]}
    handle = echo.enqueue(value)
    (from_sql,) = sql.execute("""select enqueue('echo', '{"value": [1e400]}'::json)""").fetchone()
    app.work(until_idle=True)
    assert repr(handle.result(5)) == repr(value)
    job = app.jobs.get(from_sql)
    assert (job.state, job.args) == ("succeeded", {"value": [10**400]})
