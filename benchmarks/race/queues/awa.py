"""Awa, whose core is Rust, on its queue-storage engine. Its rate limit holds within one worker only."""

import asyncio
from dataclasses import dataclass

import awa

from race.queues.base import EVERY_QUEUE, POOL_SIZE, Adapter, Arguments, Body, Kind


@dataclass
class Numbered:
    n: int


class Queue(Adapter):
    kinds = EVERY_QUEUE | {Kind.UNIQUE}
    # Its own views take many seconds to count a few thousand jobs.
    stored_sql = "select count(*) from awa.ready_entries"
    succeeded_sql = """
        select (select count(*) from awa.done_entries where state = 'completed')
            + (select coalesce(sum(completed_count), 0) from awa.receipt_completion_batches)
            + (select coalesce(sum(pruned_completed_count), 0)::bigint from awa.queue_terminal_rollups)
    """

    async def connect(self, callers: int = 1) -> None:
        self.client = awa.AsyncClient(self.url, max_connections=POOL_SIZE)

    async def install(self) -> None:
        await self.client.migrate()
        await self.client.install_queue_storage()

    async def enqueue(self, arguments: Arguments) -> None:
        await self.client.insert(arguments, kind="job")

    async def enqueue_many(self, batch: list[Arguments]) -> None:
        unique = {"by_args": True} if self.kind is Kind.UNIQUE else None
        await self.client.enqueue_many_copy(batch, kind="job", unique_opts=unique)

    async def work(self, body: Body, concurrency: int) -> None:
        await self.connect()

        @self.client.task(Numbered, kind="job")
        async def job(job: awa.Job) -> None:
            await body()

        await self.client.start([("default", concurrency)])
        await asyncio.Event().wait()
