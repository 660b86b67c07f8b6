"""Times enqueue through Django and SQLAlchemy, and races django-tasks' database backend.

Every write is a durable transaction of its own. Contestants take turns in short rounds, and each
figure is the median of its rounds.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import django
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import jobkeep
from jobkeep._embedded import temporary_cluster

MOST_OVERHEAD = 0.30
LEAST_SPEEDUP = 2.0
ARGS = {"to": "a@example.com", "number": 7}
INSERT = "insert into outbox (task, args) values (:task, cast(:args as jsonb)) returning id"

SETTINGS = """
import django
SECRET_KEY = "for the benchmark"
INSTALLED_APPS = ["jobkeep.contrib.django", "django_tasks_db", "racing"]
INSTALLED_APPS += ["django_tasks"] if django.VERSION < (6, 0) else []
DATABASES = {{"default": {{"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": None, **{database!r}}}}}
TASKS = {{
    "default": {{"BACKEND": "jobkeep.contrib.django.backend.JobkeepBackend"}},
    "peer": {{"BACKEND": "django_tasks_db.DatabaseBackend"}},
}}
"""
TASKS = """
from jobkeep.contrib.django import app
from jobkeep.contrib.django._framework import tasks

@app.task
def native(to: str, number: int) -> None: ...

@tasks.task
def ours(to, number): ...

@tasks.task(backend="peer")
def theirs(to, number): ...
"""


def race(contestants, rounds, calls):
    """Median seconds for one call of each. A contestant takes the number of calls to make."""
    times = [[] for _ in contestants]
    for turn in range(rounds + 1):
        for at in range(len(contestants))[:: 1 if turn % 2 else -1]:
            began = time.perf_counter()
            contestants[at](calls)
            times[at].append((time.perf_counter() - began) / calls)
    return [statistics.median(each[1:]) for each in times]  # The first round warms up.


def repeated(step, block):
    def contestant(calls):
        for _ in range(calls):
            with block():
                step()

    return contestant


def start_django(url, folder):
    database = {name.upper(): value for name, value in conninfo_to_dict(url).items()}
    database["NAME"] = database.pop("DBNAME")
    (folder / "racing").mkdir()
    (folder / "racing/__init__.py").write_text(SETTINGS.format(database=database))
    (folder / "racing/tasks.py").write_text(TASKS)
    sys.path.insert(0, str(folder))
    import racing
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connection

    settings.configure(**{name: value for name, value in vars(racing).items() if name.isupper()})
    django.setup()
    call_command("migrate", verbosity=0)
    with connection.cursor() as cursor:
        cursor.execute("create table outbox (id bigserial primary key, task text, args jsonb)")


def django_overheads(size):
    from contextlib import nullcontext

    from django.db import connection, transaction
    from racing.tasks import native

    sql = INSERT.replace(":task", "%s").replace(":args", "%s")

    def insert():
        with connection.cursor() as cursor:
            cursor.execute(sql, ["send", json.dumps(ARGS)])
            cursor.fetchone()

    for name, block in (("in `atomic()`", transaction.atomic), ("autocommit", nullcontext)):
        steps = (insert, lambda: native.enqueue(**ARGS))
        yield f"Django, {name}", *race([repeated(step, block) for step in steps], *size)


def sqlalchemy_overheads(url, size):
    app = jobkeep.App(url)
    send = app.task(lambda to, number: None, name="send")
    statement = sa.text(INSERT)

    def values():
        return {"task": "send", "args": json.dumps(ARGS)}

    def blocking(driver, kind, opened):
        engine = sa.create_engine(url.replace("postgresql", f"postgresql+{driver}", 1))
        with opened(engine) as c:
            steps = (
                lambda: c.execute(statement, values()).scalar(),
                lambda: send.using(connection=c).enqueue(**ARGS),
            )
            times = race([repeated(step, c.begin) for step in steps], *size)
        engine.dispose()
        return f"SQLAlchemy `{kind}`, {driver}", *times

    def awaiting(driver):
        engine = create_async_engine(url.replace("postgresql", f"postgresql+{driver}", 1))
        session = AsyncSession(engine)

        async def insert():
            (await session.execute(statement, values())).scalar()

        async def repeat(step, calls):
            for _ in range(calls):
                async with session.begin():
                    await step()

        steps = (insert, lambda: send.using(connection=session).aenqueue(**ARGS))
        with asyncio.Runner() as runner:
            times = race([lambda calls, step=step: runner.run(repeat(step, calls)) for step in steps], *size)
            runner.run(engine.dispose())
        return f"SQLAlchemy `AsyncSession`, {driver}", *times

    for driver in ("psycopg", "psycopg2"):
        yield blocking(driver, "Session", Session)
        yield blocking(driver, "Connection", sa.Engine.connect)
    for driver in ("psycopg", "asyncpg"):
        yield awaiting(driver)


def enqueue_race(size):
    from contextlib import nullcontext

    from racing.tasks import ours, theirs

    contestants = [repeated(lambda task=task: task.enqueue(**ARGS), nullcontext) for task in (theirs, ours)]
    return [1 / seconds for seconds in race(contestants, *size)]


def drain_race(folder, jobs, rounds):
    """One worker process of each, with its defaults, timed from the first job's start to the last's end."""
    from django.db import connection
    from racing.tasks import ours, theirs

    peer = "db_worker --backend peer --batch --no-startup-delay --no-reload --verbosity 0"
    workers = [
        (theirs, peer, "django_tasks_database_dbtaskresult", "status = 'SUCCESSFUL'"),
        (ours, "jobkeep worker --until-idle --log-level warning", "jobkeep.history", "state = 'succeeded'"),
    ]
    rates = [[], []]
    for _ in range(rounds):
        for at, (task, command, table, succeeded) in enumerate(workers):
            with connection.cursor() as cursor:
                cursor.execute(f"truncate jobkeep.job, {table}")
                for _ in range(jobs):
                    task.enqueue(**ARGS)
                cursor.execute("analyze")
                arguments = [sys.executable, "-m", "django", *command.split(), "--settings", "racing"]
                subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.DEVNULL)
                cursor.execute(
                    f"select count(*), max(finished_at) - min(started_at) from {table} where {succeeded}"
                )
                done, took = cursor.fetchone()
            if done != jobs:
                sys.exit(f"`{command}` finished {done} of {jobs} jobs")
            rates[at].append(jobs / took.total_seconds())
    return [statistics.median(each) for each in rates]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run, to see that it works")
    quick = parser.parse_args().quick
    size = (10, 10) if quick else (200, 10)
    verdict = {True: "met", False: "MISSED"}

    with temporary_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        start_django(cluster.url, Path(folder))
        print(f"Django {django.__version__}, SQLAlchemy {sa.__version__}\n")
        print("| one write and its commit | plain `INSERT`, µs | enqueue, µs | added | target: at most 30% |")
        print("|---|--:|--:|--:|---|")
        for name, plain, ours in (*django_overheads(size), *sqlalchemy_overheads(cluster.url, size)):
            added = ours / plain - 1
            figures = f"{plain * 1e6:,.0f} | {ours * 1e6:,.0f} | {added:+.0%}"
            print(f"| {name} | {figures} | {verdict[added <= MOST_OVERHEAD]} |")

        print("\n| `django.tasks`, jobs a second | django-tasks-db | jobkeep | ratio | target: at least 2 |")
        print("|---|--:|--:|--:|---|")
        rows = {
            "enqueue": enqueue_race(size),
            "drain": drain_race(folder, *((100, 1) if quick else (600, 3))),
        }
        for name, (theirs, ours) in rows.items():
            ratio = ours / theirs
            print(
                f"| {name} | {theirs:,.0f} | {ours:,.0f} | {ratio:.1f} | {verdict[ratio >= LEAST_SPEEDUP]} |"
            )


if __name__ == "__main__":
    main()
