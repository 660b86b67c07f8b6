"""Does a queue under load stay as it is? Run it as `scripts/bench steady`.

First a steady stream of jobs with pruning on: the rate, the tables, the indexes and the worker's memory
must level off. Then a backlog is drained with and without an old snapshot, which stops all vacuuming.
PostgreSQL has its default settings. The exit status is 1 if a target is missed.
"""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import NamedTuple

import psutil
import psycopg

import jobkeep
from jobkeep._embedded import temporary_cluster

CONCURRENCY = 100
SAMPLES = 60
BATCHES_A_SECOND = 20
MB = 1e6
# Steady growth from nothing would make the last third's peak 1.5 times the middle third's.
MOST_GROWTH = {"job": 1.2, "job_indexes": 1.2, "history": 1.2, "history_indexes": 1.2, "worker": 1.05}
LEAST_RATE = 0.95
LEAST_RATE_WITH_SNAPSHOT = 0.8


class Sample(NamedTuple):
    seconds: float
    done: int
    backlog: int
    job: float
    job_indexes: float
    history: float
    history_indexes: float
    worker: float


async def nothing(number: int) -> None:
    pass


def make_app(url: str, keep: float) -> jobkeep.App:
    app = jobkeep.App(url, keep=keep)
    app.task(name="nothing")(nothing)
    return app


def work(url: str, keep: float, until_idle: bool) -> None:
    make_app(url, keep).work(concurrency=CONCURRENCY, until_idle=until_idle)


@contextmanager
def worker(app: jobkeep.App, until_idle: bool) -> Iterator[BaseProcess]:
    process = multiprocessing.get_context("spawn").Process(target=work, args=(app.url, app.keep, until_idle))
    process.start()
    try:
        yield process
    finally:
        process.terminate()
        process.join()


@contextmanager
def fresh_app(keep: float) -> Iterator[jobkeep.App]:
    with temporary_cluster() as cluster, make_app(cluster.url, keep) as app:
        app.migrate()
        yield app


def enqueue(app: jobkeep.App, numbers: range) -> None:
    app.enqueue_many(map(app.tasks["nothing"].prepare, numbers))


def take_sample(sql: psycopg.Connection, pid: int, seconds: float, sent: int) -> Sample:
    backlog, *sizes = sql.execute(
        "select count(*), pg_table_size('jobkeep.job'), pg_indexes_size('jobkeep.job'),"
        " pg_table_size('jobkeep.history'), pg_indexes_size('jobkeep.history') from jobkeep.job"
    ).fetchone()
    sizes.append(psutil.Process(pid).memory_info().rss)
    return Sample(seconds, sent - backlog, backlog, *(size / MB for size in sizes))


def rate_between(first: Sample, last: Sample) -> float:
    return (last.done - first.done) / (last.seconds - first.seconds)


def stream(seconds: float, rate: int) -> list[Sample]:
    keep = min(60, seconds / 10)
    print(f"{rate:,} jobs a second for {seconds:g} s; history is kept for {keep:g} s; sizes in MB\n")
    print(*(f"{name:>15}" for name in ("seconds", "jobs/s", *Sample._fields[2:])))
    batch = max(rate // BATCHES_A_SECOND, 1)
    with fresh_app(keep) as app, app.connect() as sql, worker(app, until_idle=False) as process:
        app.tasks["nothing"].enqueue(0).result(timeout=60)
        began, sent = time.monotonic(), 0
        samples = [take_sample(sql, process.pid, 0, 0)]
        while len(samples) <= SAMPLES:
            enqueue(app, range(sent, sent + batch))
            sent += batch
            time.sleep(max(began + sent / rate - time.monotonic(), 0))
            if (elapsed := time.monotonic() - began) >= seconds * len(samples) / SAMPLES:
                if not process.is_alive():
                    sys.exit("the worker has died")
                samples.append(now := take_sample(sql, process.pid, elapsed, sent))
                counts = (f"{n:15,.0f}" for n in (elapsed, rate_between(*samples[-2:]), now.backlog))
                print(*counts, *(f"{size:15,.1f}" for size in now[3:]), flush=True)
    return samples


def verdict(met: bool, text: str) -> bool:
    print(f"{'met   ' if met else 'MISSED'}  {text}", flush=True)
    return met


def levels_off(samples: list[Sample], rate: int) -> bool:
    """Peaks are compared, since sizes rise and fall with each round of autovacuum."""
    third = len(samples) // 3
    middle, last = samples[third : 2 * third + 1], samples[2 * third :]
    reached = rate_between(last[0], last[-1])
    print("\nThe middle third of the run, then the last:")
    text = f"rate: {rate_between(middle[0], middle[-1]):,.0f}, then {reached:,.0f} jobs/s"
    met = [verdict(reached >= LEAST_RATE * rate, f"{text} (target: {LEAST_RATE:.0%} of {rate:,})")]
    for name, most in MOST_GROWTH.items():
        before, after = (max(getattr(sample, name) for sample in part) for part in (middle, last))
        text = f"{name}: peak of {before:,.1f}, then {after:,.1f} MB (target: at most {most} times)"
        met.append(verdict(after <= most * before, text))
    if samples[-1].seconds < 360:
        print("Autovacuum comes once a minute, so sizes need a run of six minutes or more to level off.")
    return all(met)


def drain(jobs: int, hold_snapshot: bool) -> float:
    """Jobs a second, from the first claim to the last outcome."""
    with fresh_app(keep=86400) as app, app.connect() as sql, app.connect() as holder:
        if hold_snapshot:
            holder.execute("begin isolation level repeatable read")
            holder.execute("select count(*) from jobkeep.job")
        enqueue(app, range(jobs))
        sql.execute("checkpoint")
        with worker(app, until_idle=True) as process:
            process.join()
        done, took = sql.execute(
            "select count(*), max(finished_at) - min(started_at) from jobkeep.jobs where state = 'succeeded'"
        ).fetchone()
        if done != jobs:
            sys.exit(f"only {done:,} of {jobs:,} jobs succeeded")
        if hold_snapshot and holder.execute("select count(*) from jobkeep.history").fetchone()[0]:
            sys.exit("the snapshot was not held")
    return jobs / took.total_seconds()


def survives_a_snapshot(jobs: int) -> bool:
    print(f"\nDraining {jobs:,} jobs:", flush=True)
    normal, held = drain(jobs, hold_snapshot=False), drain(jobs, hold_snapshot=True)
    return verdict(
        held >= LEAST_RATE_WITH_SNAPSHOT * normal,
        f"{held:,.0f} jobs/s with an old snapshot and {normal:,.0f} without: {held / normal:.0%} "
        f"(target: {LEAST_RATE_WITH_SNAPSHOT:.0%})",
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench steady", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="length of the stream (default: 20)")
    parser.add_argument("--rate", type=int, default=10_000, help="its jobs a second (default: 10,000)")
    parser.add_argument("--jobs", type=int, default=1_000_000, help="in each drain (default: a million)")
    parser.add_argument("--only", choices=["stream", "snapshot"], help="run one of the two parts")
    args = parser.parse_args()
    if min(args.minutes, args.rate, args.jobs) <= 0:
        parser.error("--minutes, --rate and --jobs must be more than 0")
    met = []
    if args.only != "snapshot":
        met.append(levels_off(stream(args.minutes * 60, args.rate), args.rate))
    if args.only != "stream":
        met.append(survives_a_snapshot(args.jobs))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
