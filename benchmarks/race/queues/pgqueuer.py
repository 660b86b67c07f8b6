"""PgQueuer on asyncpg, with durable tables."""

import asyncpg
import orjson
from pgqueuer import Job, Queries, QueueManager

from race.queues.base import CONCURRENCY_LIMIT, EVERY_QUEUE, POOL_SIZE, Adapter, Arguments, Body, Kind

_POOL_PAYS_FROM = 1_000


class Queue(Adapter):
    kinds = EVERY_QUEUE | {Kind.UNIQUE, Kind.CAPPED}
    stored_sql = "select count(*) from pgqueuer"
    succeeded_sql = "select count(*) from pgqueuer_log where status = 'successful'"

    async def connect(self, callers: int = 1) -> None:
        # Even for many callers, one connection is faster than a pool.
        self.queries = Queries.from_asyncpg_connection(await asyncpg.connect(self.url))

    async def install(self) -> None:
        await self.queries.install()
        await self.queries.optimize_autovacuum()

    async def enqueue(self, arguments: Arguments) -> None:
        await self.queries.enqueue("job", orjson.dumps(arguments))

    async def enqueue_many(self, batch: list[Arguments]) -> None:
        columns = ["job"] * len(batch), [orjson.dumps(arguments) for arguments in batch], [0] * len(batch)
        if self.kind is Kind.UNIQUE:
            keys = [str(arguments["n"]) for arguments in batch]
            await self.queries.enqueue(*columns, dedupe_key=keys, on_conflict="skip")
        else:
            await self.queries.enqueue(*columns)

    async def work(self, body: Body, concurrency: int) -> None:
        if concurrency >= _POOL_PAYS_FROM:
            pool = await asyncpg.create_pool(self.url, min_size=POOL_SIZE, max_size=POOL_SIZE)
            self.queries = Queries.from_asyncpg_pool(pool)
        else:
            await self.connect()
        manager = QueueManager(self.queries)
        limit = CONCURRENCY_LIMIT if self.kind is Kind.CAPPED else 0

        @manager.entrypoint("job", concurrency_limit=limit)
        async def job(job: Job) -> None:
            orjson.loads(job.payload)
            await body()

        # It records outcomes once a batch of them has gathered, and their slots stay taken until then.
        # So tasks that wait want small batches, and a batch must fit in a limit. Half is the most it allows.
        batch_size = limit or concurrency // (6 if body.__name__ == "waiting" else 2)
        await manager.run(batch_size=batch_size, max_concurrent_tasks=concurrency)
