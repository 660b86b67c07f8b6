"""Procrastinate on psycopg 3."""

import orjson
from procrastinate import App, PsycopgConnector

from race.queues.base import EVERY_QUEUE, LIMIT_KEYS, POOL_SIZE, Adapter, Arguments, Body, Kind

# Copying one real job makes a large backlog several times sooner than enqueueing it.
_COPY_JOB = """
    insert into procrastinate_jobs (queue_name, task_name, priority, lock, args)
    select queue_name, task_name, priority, (n %% %(keys)s)::text, jsonb_build_object('n', n)
    from procrastinate_jobs, generate_series(1, %(copies)s) n
"""


class Queue(Adapter):
    kinds = EVERY_QUEUE | {Kind.UNIQUE, Kind.KEYED}
    stored_sql = "select count(*) from procrastinate_jobs"
    succeeded_sql = "select count(*) from procrastinate_jobs where status = 'succeeded'"

    async def connect(self, callers: int = 1) -> None:
        connector = PsycopgConnector(
            conninfo=self.url,
            min_size=min(callers, POOL_SIZE),
            max_size=POOL_SIZE,
            # Each operation is one statement, so BEGIN and COMMIT would be two wasted round trips.
            configure=lambda connection: connection.set_autocommit(True),
            json_dumps=orjson.dumps,
            json_loads=orjson.loads,
        )
        self.app = App(connector=connector)

        @self.app.task(name="job")
        async def job(n: int) -> None:
            await self.body()

        self.task = job
        await self.app.open_async()

    async def install(self) -> None:
        await self.app.schema_manager.apply_schema_async()

    async def enqueue(self, arguments: Arguments) -> None:
        await self.task.defer_async(**arguments)

    async def enqueue_many(self, batch: list[Arguments]) -> None:
        if self.kind is Kind.UNIQUE:
            # batch_defer_async would give the whole batch one key.
            model = self.task.configure().job
            jobs = [model.evolve(task_kwargs=each, queueing_lock=str(each["n"])) for each in batch]
            await self.app.job_manager.batch_defer_jobs_async(jobs)
        else:
            await self.task.batch_defer_async(*batch)

    async def fill(self, count: int) -> None:
        keyed = self.kind is Kind.KEYED
        await self.task.configure(lock="0" if keyed else None).defer_async(n=0)
        keys = LIMIT_KEYS if keyed else None
        await self.app.connector.execute_query_async(_COPY_JOB, keys=keys, copies=count - 1)

    async def work(self, body: Body, concurrency: int) -> None:
        await self.connect(POOL_SIZE)
        self.body = body
        await self.app.run_worker_async(concurrency=concurrency)
