import pytest
from programs import require_program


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
