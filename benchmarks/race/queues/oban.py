"""Oban, the free edition. Unique jobs and limits across workers are in the paid one."""

import asyncio

from oban import Job, Oban, schema, worker
from psycopg_pool import AsyncConnectionPool

from race.queues.base import POOL_SIZE, Adapter, Arguments, Body

# It inserts row by row, so a backlog is made by copying one real job.
_COPY_JOB = """
    insert into oban_jobs (args, max_attempts, meta, priority, queue, state, tags, worker)
    select jsonb_build_object('n', n), max_attempts, meta, priority, queue, state, tags, worker
    from oban_jobs, generate_series(1, %s) n
"""


@worker(queue="default")
class Task:
    body: Body

    async def process(self, job: Job) -> None:
        await Task.body()


class Queue(Adapter):
    stored_sql = "select count(*) from oban_jobs"
    succeeded_sql = "select count(*) from oban_jobs where state = 'completed'"

    async def connect(self, callers: int = 1) -> None:
        # An enqueue is one statement, so BEGIN and COMMIT would be two wasted round trips.
        self.pool = AsyncConnectionPool(
            self.url,
            min_size=min(callers, POOL_SIZE),
            max_size=POOL_SIZE,
            kwargs={"autocommit": True},
            open=False,
        )
        await self.pool.open(wait=True)
        self.client = Oban(pool=self.pool)

    async def install(self) -> None:
        await schema.install(self.pool)

    async def enqueue(self, arguments: Arguments) -> None:
        await self.client.enqueue(Task.new(arguments))

    async def enqueue_many(self, batch: list[Arguments]) -> None:
        async with self.pool.connection() as connection, connection.transaction():
            await self.client.enqueue_many([Task.new(arguments) for arguments in batch], conn=connection)

    async def fill(self, count: int) -> None:
        await self.enqueue({"n": 0})
        async with self.pool.connection() as connection:
            await connection.execute(_COPY_JOB, [count - 1])

    async def work(self, body: Body, concurrency: int) -> None:
        await self.connect(POOL_SIZE)
        Task.body = body
        async with Oban(pool=self.pool, queues={"default": concurrency}):
            await asyncio.Event().wait()
