"""pytest fixtures with a real, throwaway PostgreSQL. pytest loads this module by entry point."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from jobkeep import App
    from jobkeep._embedded import Cluster


@pytest.fixture(scope="session")
def jobkeep_cluster_settings() -> dict[str, str]:
    """Server settings for `jobkeep_cluster`. Override this fixture to change them."""
    return {}


@pytest.fixture(scope="session")
def jobkeep_cluster(jobkeep_cluster_settings: dict[str, str]) -> Iterator[Cluster]:
    """A private PostgreSQL server, one for each pytest process."""
    from jobkeep._embedded import temporary_cluster

    with temporary_cluster(jobkeep_cluster_settings) as cluster:
        yield cluster


@pytest.fixture
def jobkeep_database_url(jobkeep_cluster: Cluster) -> Iterator[str]:
    """The URL of an empty database that is dropped after the test."""
    from uuid import uuid4

    import psycopg

    name = f"test_{uuid4().hex}"
    with psycopg.connect(jobkeep_cluster.url, autocommit=True) as connection:
        connection.execute(f"create database {name}")
    yield jobkeep_cluster.url.replace("@/postgres?", f"@/{name}?")
    with psycopg.connect(jobkeep_cluster.url, autocommit=True) as connection:
        connection.execute(f"drop database {name} with (force)")


@pytest.fixture
def jobkeep_app(jobkeep_database_url: str) -> Iterator[App]:
    """A migrated app with no tasks, on `jobkeep_database_url`."""
    from jobkeep import App

    with App(jobkeep_database_url) as app:
        app.migrate()
        yield app
