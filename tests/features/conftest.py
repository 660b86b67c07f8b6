import contextlib
import threading
import time
import uuid

import psycopg
import pytest

import jobkeep


class Watch:
    """Tasks run inside `with watch(label):`, and tests read what overlapped and in which order."""

    def __init__(self):
        self._lock = threading.Lock()
        self.started = []
        self.times = []
        self.running = {}
        self.peak = {}

    @contextlib.contextmanager
    def __call__(self, label=None, key=None, weight=1):
        with self._lock:
            self.started.append(label)
            self.times.append(time.monotonic())
            self.running[key] = self.running.get(key, 0) + weight
            self.peak[key] = max(self.peak.get(key, 0), self.running[key])
        try:
            yield
        finally:
            with self._lock:
                self.running[key] -= weight


@pytest.fixture
def watch():
    return Watch()


@pytest.fixture
def workers(app):
    """`with workers(3):` runs that many workers, each with sessions of its own."""

    @contextlib.contextmanager
    def run(count=1, of=app, **options):
        with contextlib.ExitStack() as stack:
            for _ in range(count):
                stack.enter_context(of.running(**{"grace": 1, **options}))
            yield

    return run


@pytest.fixture
def drain(app):
    return lambda of=app, **options: of.work(until_idle=True, **options)


@pytest.fixture
def another_app(app):
    """Makes further apps on the same schema, as another deploy or service would."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(jobkeep.App(app.url, schema=app.schema))


@pytest.fixture
def transaction(app):
    """Opens a user's transaction, whose snapshot is taken at once."""
    with contextlib.ExitStack() as stack:

        def begin(repeatable_read=False):
            connection = psycopg.connect(app.url, prepare_threshold=None, application_name=uuid.uuid4().hex)
            stack.callback(connection.close)
            if repeatable_read:
                connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.execute("select 1")
            return connection

        yield begin


@pytest.fixture
def is_blocked(sql):
    """Whether a `transaction` waits for a lock. A pooler passes on its name, but not its process id."""
    waits = "select from pg_stat_activity where application_name = %s and pg_blocking_pids(pid) <> '{}'"
    return lambda connection: (
        sql.execute(waits, [connection.info.get_parameters()["application_name"]]).rowcount
    )


@pytest.fixture
def echo(app):
    @app.task(name="echo")
    async def echo(value=None):
        return value

    return echo


@pytest.fixture
def fail(app):
    @app.task(name="fail")
    async def fail():
        raise jobkeep.Fail("no")

    return fail
