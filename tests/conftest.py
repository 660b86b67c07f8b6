import contextlib
import uuid

import psycopg
import pytest
from programs import require_program
from projects import Project

import jobkeep


@pytest.fixture(scope="session")
def jobkeep_cluster_settings():
    return {"max_connections": "200"}


@pytest.fixture(scope="session")
def database_url(jobkeep_cluster):
    """One database for all the tests of a pytest process. Tests keep apart by schema."""
    return jobkeep_cluster.url


@pytest.fixture(scope="session")
def program():
    """`program("chromium")` is that program's path, or ends the test if it is not installed."""
    return require_program


@pytest.fixture
def app(database_url):
    """A migrated app with no tasks, in a schema of its own."""
    with jobkeep.App(database_url, schema=f"test_{uuid.uuid4().hex[:12]}") as app:
        app.migrate()
        yield app


@pytest.fixture
def sql(app):
    """A connection in autocommit mode, on which the app's tables need no prefix."""
    with psycopg.connect(app.url, autocommit=True, options=f"-c search_path={app.schema}") as connection:
        yield connection


@pytest.fixture
def project(app, tmp_path):
    """`project(source)` writes a module of tasks for the app's schema, and can start real workers on it."""
    with contextlib.ExitStack() as stack:
        yield lambda source, url=app.url: stack.enter_context(Project(source, url, app.schema, tmp_path))
