"""Runs each scenario twice: inline, and on PostgreSQL with a worker."""

import contextlib
import time

import pytest

import jobkeep
from jobkeep.testing import inline


class InMemory:
    def __init__(self, app, queue):
        self.app = app
        self.drain = queue.drain
        self.pass_time = queue.advance

    def working(self):
        return contextlib.nullcontext()


class OnPostgres:
    def __init__(self, app):
        self.app = app

    def drain(self):
        self.app.work(until_idle=True, concurrency=1)

    def pass_time(self, seconds):
        with self.working():
            time.sleep(seconds)

    def working(self):
        """For scenarios that wait for results."""
        return self.app.running(concurrency=4)


@pytest.fixture(params=["inline", "postgres"])
def queue(request):
    if request.param == "postgres":
        yield OnPostgres(request.getfixturevalue("app"))
    else:
        app = jobkeep.App("postgresql:///unused")
        with inline(app, eager=False) as running:
            yield InMemory(app, running)
