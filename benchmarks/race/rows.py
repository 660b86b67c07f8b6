"""The rows of the table: what each measures, and what jobkeep aims for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from race import workloads
from race.queues.base import CONCURRENCY_LIMIT, LIMIT_KEYS, Kind
from race.targets import AtLeast, AtMost, OfOwn, Target, TimesBestPeer
from race.workloads import Cell, Figure, drain, enqueue_in_bulk, enqueue_singly, pickup


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Callable[[Cell], Figure]
    target: Target | None
    unit: str = "jobs/s"
    kind: Kind = Kind.PLAIN
    # The time box.
    seconds: float = 3
    # Whether only jobkeep runs it.
    alone: bool = False

    @property
    def higher_is_better(self) -> bool:
        return self.unit == "jobs/s"


def _drain_at(concurrency: int, times: float) -> Row:
    measure = partial(drain, concurrency=concurrency)
    return Row(f"drain-{concurrency}", f"Drain at concurrency {concurrency:,}", measure, TimesBestPeer(times))


def _pickup_beside(kind: Kind, state: str) -> Row:
    title, measure = f"Enqueue to start, a million jobs {state}", workloads.pickup_beside_backlog
    return Row(f"pickup-{kind}", title, measure, OfOwn(1.5, "pickup-empty"), "ms", kind, alone=True)


def _limited(name: str, kind: Kind, limit: str) -> Row:
    return Row(name, f"Drain {limit}", partial(drain, concurrency=100), TimesBestPeer(2), kind=kind)


CORE = [
    _drain_at(10, times=4),
    _drain_at(100, times=3),
    _drain_at(1000, times=3),
    Row(
        "drain-def",
        "Drain of `def` tasks at 10, against the peers' async tasks",
        partial(drain, concurrency=10, body="blocking"),
        TimesBestPeer(2, row="drain-10"),
        alone=True,
    ),
    Row(
        "drain-waiting",
        "Drain at 100 of tasks that wait about 10 ms",
        partial(drain, concurrency=100, body="waiting"),
        AtLeast(9_000),
    ),
    Row(
        "drain-old-transaction",
        "Drain of 400,000 with an old transaction open",
        workloads.drain_behind_old_transaction,
        TimesBestPeer(8),
        seconds=10,
    ),
    Row("enqueue-bulk", "Enqueue in bulk", enqueue_in_bulk, TimesBestPeer(2.5), seconds=1.5),
    Row(
        "enqueue-concurrent",
        "Enqueue from 100 coroutines",
        partial(enqueue_singly, callers=100),
        TimesBestPeer(5),
        seconds=1.5,
    ),
    Row("enqueue-1mb", "Enqueue 1 MB", enqueue_singly, TimesBestPeer(2), kind=Kind.LARGE, seconds=1.5),
    Row("enqueue-one", "Enqueue one at a time", enqueue_singly, TimesBestPeer(2, floor=1.5), seconds=1.5),
    Row(
        "enqueue-one-sync",
        "Enqueue one at a time from sync code, against the peers' async",
        workloads.enqueue_blocking,
        TimesBestPeer(2, floor=1.5, row="enqueue-one"),
        seconds=1.5,
        alone=True,
    ),
    Row("latency", "Enqueue to start, median", pickup, TimesBestPeer(2, floor=1.5), "ms", seconds=2),
    Row("memory-idle", "Memory of an idle worker", workloads.idle_memory, AtMost(60), "MB"),
    Row(
        "memory-growth",
        "Growth of a worker over a million jobs",
        workloads.memory_growth,
        # The allocator takes memory from the system 1 MiB at a time, so less than two of those is noise.
        AtMost(2),
        "MB",
        alone=True,
    ),
    Row(
        "import",
        "`import jobkeep`, beyond its dependencies",
        workloads.import_cost,
        AtMost(50),
        "ms",
        alone=True,
    ),
    Row("help", "`jobkeep --help`", workloads.help_time, AtMost(200), "ms", alone=True),
]

_on_four_workers = partial(drain, concurrency=100, workers=4)

FEATURES = [
    Row("four-workers", "Drain of 100,000 on four workers", _on_four_workers, None, seconds=20, alone=True),
    Row(
        "bundle",
        "Drain of a bundle of 100,000 on four workers",
        _on_four_workers,
        OfOwn(0.7, "four-workers"),
        kind=Kind.BUNDLED,
        seconds=20,
        alone=True,
    ),
    Row("pickup-empty", "Enqueue to start, empty queue", pickup, None, "ms", alone=True),
    _pickup_beside(Kind.SCHEDULED, "scheduled"),
    _pickup_beside(Kind.WAITING, "waiting"),
    _pickup_beside(Kind.HELD, "held by a limit"),
    Row(
        "unique-bulk",
        "Enqueue unique jobs in bulk",
        enqueue_in_bulk,
        TimesBestPeer(2),
        kind=Kind.UNIQUE,
        seconds=1.5,
    ),
    _limited("limit-concurrency", Kind.CAPPED, f"under a concurrency limit of {CONCURRENCY_LIMIT}"),
    _limited("limit-rate", Kind.RATED, "under a rate limit that is not reached"),
    _limited("limit-keyed", Kind.KEYED, f"one at a time for each of {LIMIT_KEYS} keys"),
]

ROWS = {row.name: row for row in CORE + FEATURES}
GROUPS = {"core": CORE, "features": FEATURES}
