"""Django keeps its settings for the life of a process, so these tests run a project's own `manage.py`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from routes import ROLE, as_superuser, direct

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
                "SHOP_DIRECT_URL": direct(jobkeep_database_url),
                "SHOP_DATABASE": json.dumps({**database, **changes}),
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


@pytest.mark.needs_session("it tells connections apart by process id, and drops its database")
def test_under_djangos_test_runner(manage):
    output = manage("test", "cases.case_app", "--noinput")
    assert "\nOK\n" in output
    assert "Destroying test database" in output


@pytest.mark.parametrize("cases", ["case_backend", "case_querysets"])
def test_the_backend_and_querysets(manage, cases):
    # A pooler's idle sessions would keep Django from dropping its database.
    assert "\nOK\n" in manage("test", f"cases.{cases}", "--noinput", "--keepdb")


@pytest.mark.needs_session("it cuts a connection by process id, and drops its database")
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


@pytest.mark.needs_session("Django assumes the role for a session")
def test_the_schema_belongs_to_the_assumed_role(manage, jobkeep_database_url):
    role = f"shop owner {os.getpid()}"
    with psycopg.connect(as_superuser(jobkeep_database_url), autocommit=True) as connection:
        connection.execute(f'create role "{role}" role {ROLE}')
        connection.execute(f'grant create on database {connection.info.dbname} to "{role}"')
        connection.execute(f'grant create on schema public to "{role}"')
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
