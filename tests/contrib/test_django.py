"""Django keeps its settings for the life of a process, so these tests run a project's own `manage.py`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

PROJECT = Path(__file__).parent / "django_project"


@pytest.fixture
def manage(jobkeep_database_url):
    given = {name.upper(): value for name, value in conninfo_to_dict(jobkeep_database_url).items()}
    database = {"NAME": given.pop("DBNAME"), **given}

    def run(*arguments, status=0, **changes):
        done = subprocess.run(
            [sys.executable, "manage.py", *arguments],
            cwd=PROJECT,
            env={
                **os.environ,
                "SHOP_DIRECT_URL": jobkeep_database_url,
                "SHOP_DATABASE": json.dumps({**database, **changes}),
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


@pytest.mark.parametrize("cases", ["case_app", "case_backend", "case_querysets"])
def test_under_djangos_test_runner(manage, cases):
    output = manage("test", f"cases.{cases}", "--noinput")
    assert "\nOK\n" in output
    assert "Destroying test database" in output


def test_with_djangos_pool_and_other_options(manage):
    options = {"pool": True, "server_side_binding": True, "isolation_level": 3}
    cases = ["cases.case_querysets", "cases.case_app.Transactions", "cases.case_app.InTestCase"]
    assert "\nOK\n" in manage("test", *cases, "--noinput", OPTIONS=options)


def test_migrate_enqueue_and_work_through_manage_py(manage):
    assert "migrate" in manage("jobkeep", "jobs", "list", status=1)
    assert "Migrated jobkeep's schema" in manage("migrate", "--run-syncdb")
    script = "from shop import tasks, views; tasks.count_in_child.enqueue(); views.double.enqueue(21)"
    manage("shell", "-c", script)
    manage("jobkeep", "worker", "--until-idle", "--settings=settings")
    doubled, counted = json.loads(manage("jobkeep", "jobs", "list", "--json"))
    assert (doubled["result"], counted["result"][0]) == (42, 0)


def test_the_schema_belongs_to_the_assumed_role(manage, jobkeep_database_url):
    role = f"shop owner {os.getpid()}"
    with psycopg.connect(jobkeep_database_url, autocommit=True) as connection:
        connection.execute(f'create role "{role}" superuser')
        manage("migrate", OPTIONS={"assume_role": role})
        owners = connection.execute(
            "select distinct tableowner from pg_tables where schemaname = 'shop jobs'"
        )
        assert owners.fetchall() == [(role,)]


def test_another_database_engine_is_named_as_the_cause(manage):
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    assert "jobkeep.W001" in manage("migrate", **sqlite)
    output = manage("jobkeep", "jobs", "list", status=1, **sqlite)
    assert output == "jobkeep: jobkeep needs PostgreSQL, but DATABASES['default'] is SQLite\n"
    assert "COMMAND" in manage("jobkeep", "--help", **sqlite)
