"""The worker's main loop. Whatever ended during one trip goes in the next, which also claims: no timer."""

from __future__ import annotations

import asyncio
import logging
import operator
import random
import time
from typing import TYPE_CHECKING

import psycopg

from jobkeep._encoding import encode_error
from jobkeep._errors import JobkeepError, ResultError
from jobkeep._execution import Outcome
from jobkeep._storage.waiting import resolve, until_ready
from jobkeep.worker.link import Link
from jobkeep.worker.scout import POLL_SECONDS, Scout
from jobkeep.worker.settings import Settings
from jobkeep.worker.slots import ROOM_BYTES, Ended, Slots

if TYPE_CHECKING:
    from jobkeep._app import App

logger = logging.getLogger("jobkeep")

# SQLSTATE classes that blame the data: a bad value, a constraint, a size limit, a trigger.
_REFUSALS = ("22", "23", "54", "P0")
_priority = operator.attrgetter("priority")


class Dispatcher:
    def __init__(self, app: App, settings: Settings) -> None:
        self._settings = settings
        self._scout = Scout(settings.queues, {name for name, task in app.tasks.items() if task.limits})
        self._unrecorded: list[Ended] = []
        self._woken: asyncio.Future[bool] | None = None
        self._can_be_woken = True
        self._idle_check_at = 0.0
        self.link = Link(app, settings)
        self.slots = Slots(app, settings, self.wake)
        self._longest_pause = POLL_SECONDS

    def wake(self) -> None:
        if self._woken is not None:
            resolve(self._woken, False)
            self._woken = None

    def move_to_other_loop(self) -> None:
        """Jobs that stay behind on the old loop cannot wake this one, so it looks often."""
        self._woken = None
        self._can_be_woken = False
        self._longest_pause = 0.05

    @property
    def is_empty(self) -> bool:
        return not self.slots.running and not self._unrecorded

    async def run(self) -> None:
        """Returns once the worker is closing, or idle if that was asked, and has recorded all its jobs."""
        failing_since = None
        while not (self.slots.closing and self.is_empty):
            try:
                if self.link.session is None or self.link.session.closed:
                    await self.link.open()
                    await self.link.join([*self.slots.running, *(job for job, _ in self._unrecorded)])
                    self._scout.sweep_now()
                await self._step()
            except (JobkeepError, psycopg.Error) as error:
                self.link.close()
                if failing_since is None:
                    failing_since = time.monotonic()
                    logger.warning("lost the database, and will connect again: %s", error)
                else:
                    await asyncio.sleep(random.uniform(0.1, 0.5))
                self._unrecorded += self.slots.collect()
            except asyncio.CancelledError:
                if self.slots.closing:
                    raise
                # A task cancelled every task on the loop, this one included.
                self.link.close()
            else:
                if failing_since is not None:
                    logger.warning("the database is back after %.1f s", time.monotonic() - failing_since)
                    failing_since = None

    async def _step(self) -> None:
        slots, session = self.slots, self.link.session
        assert session is not None
        self._scout.hear(session.notifications())
        if slots.has_ended_jobs:
            self._unrecorded += slots.collect()
        if self._unrecorded or (slots.free and self._scout.has_leads()):
            await self._trip()
            await asyncio.sleep(0)  # lets the new jobs run first, so that quick ones make the next trip
            return
        slots.start_suspect()
        if slots.has_ended_jobs:
            return
        now = time.monotonic()
        pause = (
            min(self._scout.sweep_due_at - now, self._longest_pause) if slots.free else self._longest_pause
        )
        if self._settings.until_idle and self.is_empty:
            if now >= self._idle_check_at:
                if not await self.link.call("_has_work", {"worker": self.link.worker}):
                    slots.closing = "shutdown"
                self._idle_check_at = now + max(0.05, 10 * (time.monotonic() - now))
                return
            pause = min(pause, self._idle_check_at - now)
        self._woken = asyncio.get_running_loop().create_future() if self._can_be_woken else None
        if await until_ready(session.fd, False, max(pause, 0.001), self._woken):
            session.read()

    async def _trip(self) -> None:
        ended = self._next_outcomes()
        # A job holds its slot until its outcome is on the way.
        want = max(self.slots.free - (len(self._unrecorded) - len(ended)), 0)
        plan = self._scout.plan(want, self.slots.room_bytes, [job for job, _ in ended])
        try:
            answer = await self.link.trip(plan, ended)
        except psycopg.Error as error:
            if not (ended and (error.sqlstate or "").startswith(_REFUSALS)):
                raise
            await self._record_apart(ended)
            return
        del self._unrecorded[: len(ended)]
        self._scout.learn(plan, answer.jobs, answer.dry, answer.seconds, answer.wake_in)
        answer.jobs.sort(key=_priority, reverse=True)
        self.slots.admit(answer.jobs)

    def _next_outcomes(self) -> list[Ended]:
        size = 0
        for count, (_, outcome) in enumerate(self._unrecorded):
            if outcome.data is not None:
                if size > ROOM_BYTES:
                    return self._unrecorded[:count]
                size += len(outcome.data)
        return self._unrecorded.copy()

    async def _record_apart(self, ended: list[Ended]) -> None:
        """The server refused a batch. Record each outcome alone, so that only the one at fault fails."""
        plan = self._scout.plan(0, 0, [])
        for job, outcome in ended:
            try:
                await self.link.trip(plan, [(job, outcome)])
            except psycopg.Error as error:
                if not (error.sqlstate or "").startswith(_REFUSALS):
                    raise
                refusal = ResultError(f"the database refused the job's outcome: {error.diag.message_primary}")
                logger.error("job %d: %s", job.id, refusal)
                # Forgotten first: if this is refused too, the next join hands the job back.
                del self._unrecorded[0]
                await self.link.trip(plan, [(job, Outcome("failed", *encode_error(refusal)))])
            else:
                del self._unrecorded[0]
