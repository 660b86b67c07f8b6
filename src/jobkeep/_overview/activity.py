"""Throughput, failures and wait over time, counted from the history.

Each finished job is read once, however often and by however many pages the counts are asked for.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable

from msgspec import Struct

from jobkeep._storage.call import HasBackend, ask, run

_MICROSECONDS = 1_000_000


class Step(Struct):
    """What ended in `seconds` seconds from `start`. Zero seconds means that it is not yet counted."""

    start: int
    seconds: float = 0.0
    succeeded: int = 0
    failed: int = 0
    wait: float = 0.0  # the longest, from being due to being started


class Timeline(Struct, frozen=True):
    empty: list[Step]
    queues: dict[str, list[Step]]
    complete: bool

    def of(self, queue: str) -> list[Step]:
        return self.queues.get(queue, self.empty)

    def total(self) -> list[Step]:
        return [
            Step(
                blank.start,
                blank.seconds,
                sum(step.succeeded for step in steps),
                sum(step.failed for step in steps),
                max((step.wait for step in steps), default=0.0),
            )
            for blank, *steps in zip(self.empty, *self.queues.values(), strict=True)
        ]


def per_minute(steps: Iterable[Step]) -> tuple[float, float]:
    """The jobs that succeeded and that failed, in a minute of the counted time."""
    counted = list(steps)
    minutes = sum(step.seconds for step in counted) / 60 or 1
    return sum(step.succeeded for step in counted) / minutes, sum(step.failed for step in counted) / minutes


class Activity:
    """The latest `steps` steps of `step` seconds each."""

    def __init__(self, source: HasBackend, step: int, steps: int) -> None:
        self._source = source
        self.step = step
        self.seconds = step * steps
        self._lock = threading.Lock()
        self._counts: dict[tuple[str, int], Step] = {}
        self._until: int | None = None
        self._gaps: list[tuple[int, int]] = []  # stretches before `_until` that are not counted, oldest first

    def read(self) -> Timeline:
        """Count what is new. After very many jobs that takes several calls, and the newest come first."""
        with self._lock:
            if self._gaps:
                self._count(*self._gaps[-1])
            until = self._count(self._until, None)
            last = until // _MICROSECONDS // self.step * self.step
            starts = range(last - self.seconds + self.step, last + 1, self.step)
            horizon = starts[0] * _MICROSECONDS
            self._gaps = [(max(since, horizon), end) for since, end in self._gaps if end > horizon]
            self._counts = {key: step for key, step in self._counts.items() if key[1] in starts}

            empty = [Step(start, self._counted_seconds(start, until)) for start in starts]
            queues: dict[str, list[Step]] = {queue: [] for queue, _ in self._counts}
            for queue, steps in queues.items():
                for blank in empty:
                    found = self._counts.get((queue, blank.start), blank)
                    steps.append(Step(blank.start, blank.seconds, found.succeeded, found.failed, found.wait))
            return Timeline(empty, queues, complete=not self._gaps)

    def _count(self, since: int | None, until: int | None) -> int:
        answer = run(
            self._source.backend,
            ask("_activity", step=self.step, seconds=self.seconds, since=since, until=until),
        )
        end: int = answer["until"]
        if until is None:
            # The server's clock may be set back, and nothing must be counted twice.
            end = self._until = max(end, since or 0)
        else:
            self._gaps.pop()
        since = max(since or 0, end - self.seconds * _MICROSECONDS)
        if answer["since"] > since:
            self._gaps.append((since, answer["since"]))
        for queue, state, start, jobs, wait in answer["counts"]:
            step = self._counts.setdefault((queue, start), Step(start))
            step.succeeded += jobs if state == "succeeded" else 0
            step.failed += jobs if state == "failed" else 0
            step.wait = max(step.wait, wait)
        return end

    def _counted_seconds(self, start: int, until: int) -> float:
        begin, end = start * _MICROSECONDS, min((start + self.step) * _MICROSECONDS, until)
        missing = sum(max(min(end, gap_end) - max(begin, since), 0) for since, gap_end in self._gaps)
        return (end - begin - missing) / _MICROSECONDS
