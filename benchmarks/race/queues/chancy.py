"""Chancy with its asyncio executor."""

import logging

import chancy

from race.queues.base import EVERY_QUEUE, POOL_SIZE, RATE_LIMIT, Adapter, Arguments, Body, Kind

# It inserts row by row, so a backlog is made by copying one real job. Its ids rise with time, as these do.
_COPY_JOB = """
    insert into chancy_jobs (id, queue, func, kwargs, limits, meta, priority, max_attempts, scheduled_at)
    select (left(id::text, 24) || lpad(to_hex(n), 12, '0'))::uuid, queue, func, jsonb_build_object('n', n),
        limits, meta, priority, max_attempts, scheduled_at
    from chancy_jobs, generate_series(1, %s) n
"""


@chancy.job()
async def task(*, n: int) -> None:
    await Queue.body()


class Queue(Adapter):
    kinds = EVERY_QUEUE | {Kind.UNIQUE, Kind.RATED}
    stored_sql = "select count(*) from chancy_jobs"
    succeeded_sql = "select count(*) from chancy_jobs where state = 'succeeded'"
    body: Body

    async def connect(self, callers: int = 1) -> None:
        self.app = chancy.Chancy(
            self.url,
            min_connection_pool_size=min(callers, POOL_SIZE),
            max_connection_pool_size=POOL_SIZE,
            # Its own logger prints a line for each job, and its default plugins gather metrics on each.
            log=logging.getLogger("quiet"),
            no_default_plugins=True,
        )
        await self.app.pool.open(wait=True)

    async def install(self) -> None:
        await self.app.migrate()

    async def enqueue(self, arguments: Arguments) -> None:
        await self.app.push(task.job.with_kwargs(**arguments))

    async def enqueue_many(self, batch: list[Arguments]) -> None:
        jobs = [task.job.with_kwargs(**arguments) for arguments in batch]
        if self.kind is Kind.UNIQUE:
            jobs = [job.with_unique_key(str(job.kwargs["n"])) for job in jobs]
        async for _ in self.app.push_many(jobs, batch_size=len(jobs)):
            pass

    async def fill(self, count: int) -> None:
        await self.enqueue({"n": 0})
        async with self.app.pool.connection() as connection:
            await connection.execute(_COPY_JOB, [count - 1])

    async def work(self, body: Body, concurrency: int) -> None:
        await self.connect(POOL_SIZE)
        Queue.body = body
        rate = {"rate_limit": RATE_LIMIT, "rate_limit_window": 1} if self.kind is Kind.RATED else {}
        # Without eager polling it fetches once in five seconds.
        queue = chancy.Queue(
            "default",
            concurrency=concurrency,
            executor=chancy.Chancy.Executor.Async,
            eager_polling=True,
            **rate,
        )
        await self.app.declare(queue, upsert=True)
        worker = chancy.Worker(self.app)
        # By default it writes outcomes once a second, so a short run would miss many.
        worker.send_outgoing_interval = 0.02
        async with worker:
            await worker.wait_for_shutdown()
