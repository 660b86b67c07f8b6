"""Measures resumable loops against their targets: python benchmarks/loops.py [--quick]"""

from __future__ import annotations

import argparse
import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import psycopg

import jobkeep
from jobkeep import each, sources
from jobkeep._embedded import temporary_cluster

PAGE = 2000

results: list[tuple[str, str, str, bool | None]] = []


def seconds(*contenders: Callable[[], object], rounds: int = 3) -> list[float]:
    """The best time of each. They take turns, so that a busy moment does not fall on one alone."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for at, contender in enumerate(contenders):
            start = time.perf_counter()
            contender()
            best[at] = min(best[at], time.perf_counter() - start)
    return best


def drain(source, **options) -> None:
    for _ in each(source, name=str(time.perf_counter_ns()), **options):
        pass


def int_cursors(count: int) -> None:
    pairs = [(n, n) for n in range(count)]

    def bare() -> None:
        for _item, _cursor in pairs:
            pass

    plain, kept = seconds(bare, lambda: drain(lambda _: pairs), rounds=5)
    measured = f"{kept / plain:.1f} times ({kept / count * 1e9:.0f} ns an item)"
    results.append(("int cursor against a bare `for`", measured, "at most 25 times", kept / plain <= 25))


def reading_rows(conn: psycopg.Connection, count: int, order_by: str) -> None:
    query = "select * from small"

    def server_side() -> None:
        with conn.transaction(), conn.cursor("plain") as cursor:
            cursor.itersize = PAGE
            for _ in cursor.execute(f"{query} order by {order_by}"):
                pass

    plain, paged = seconds(server_side, lambda: drain(sources.rows(conn, query, order_by=order_by)))
    measured = f"{plain / paged:.2f} ({count / paged:,.0f} against {count / plain:,.0f} rows/s)"
    name = f"`rows` by ({order_by}) against a server-side cursor, {count:,} rows"
    results.append((name, measured, "at least 0.5", plain / paged >= 0.5))


def create_accounts(conn: psycopg.Connection, table: str, count: int) -> None:
    conn.execute(f"""
        create unlogged table {table} as
        select n::bigint as id, timestamptz '2027-01-01' + n / 3 * interval '1001 us' as created_at,
            'user' || n || '@example.com' as email
        from generate_series(1, {count}) n;
        alter table {table} add primary key (id);
        create index on {table} (created_at, id)
    """)
    conn.execute(f"vacuum analyze {table}")


def resuming(name: str, source, count: int) -> None:
    """The time to the first item, from a cursor near the start and from one at nine tenths."""
    far = count * 9 // 10
    pairs = source(None)
    early = next(pairs)[1]
    [(_, late)] = deque(islice(pairs, far - 1), maxlen=1)
    start, first, resumed = seconds(*(lambda c=c: next(source(c)) for c in (None, early, late)), rounds=5)
    measured = f"{resumed * 1e3:.1f} ms (from nothing {start * 1e3:.1f} ms, from row 1 {first * 1e3:.1f} ms)"
    name = f"{name}: resume at row {far:,} of {count:,}"
    results.append((name, measured, "as fast as row 0 (within 1.5 times)", resumed <= 1.5 * start))


def memory(name: str, source, count: int) -> None:
    peaks = []
    for limit in count // 10, count:
        tracemalloc.start()
        drain(lambda cursor, limit=limit: islice(source(cursor), limit))
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    name = f"{name}: peak memory over {count // 10:,} and {count:,} rows"
    results.append((name, f"{peaks[0]:.1f} and {peaks[1]:.1f} MB", "flat", peaks[1] <= 1.2 * peaks[0]))


def exactly_once(conn: psycopg.Connection, count: int) -> None:
    def looped() -> None:
        with each(sources.times(count), name=str(time.perf_counter_ns()), connection=conn) as numbers:
            for n in numbers:
                conn.execute("insert into entry values (%s)", [n])

    def plain() -> None:
        for n in range(count):
            with conn.transaction():
                conn.execute("insert into entry values (%s)", [n])

    conn.execute("create table entry (n int)")
    bare, kept = seconds(plain, looped)
    measured = f"{count / kept:,.0f} items/s (plain transactions {count / bare:,.0f}/s)"
    results.append(("`connection=`, one insert an item", measured, "none", None))


def measure(url: str, folder: Path, count: int) -> None:
    with psycopg.connect(url, autocommit=True) as conn:
        create_accounts(conn, "account", count)
        create_accounts(conn, "small", count // 10)
        path = folder / "accounts.csv"
        with path.open("w") as file:
            file.write("id,plan,email\n")
            file.writelines(f"{n},basic,user{n}@example.com\n" for n in range(count))
        table = sources.rows(conn, "select * from account", order_by=["created_at", "id"])

        int_cursors(count // 10)
        for order_by in "id", "created_at, id", "created_at":
            reading_rows(conn, count // 10, order_by)
        for name, source in ("table", table), ("CSV", sources.csv(path)):
            resuming(name, source, count)
            memory(name, source, count // 20)
        exactly_once(conn, count // 5000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a twentieth of the rows")
    count = 500_000 if parser.parse_args().quick else 10_000_000
    with temporary_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        app = jobkeep.App(cluster.url)
        app.migrate()

        # In a real job, so that the worker saves cursors and progress while the clock runs.
        @app.task(name="measure", max_attempts=1)
        def job() -> None:
            measure(cluster.url, Path(folder), count)

        handle = job.enqueue()
        app.work(until_idle=True)
        handle.result(timeout=10)
        app.close()

    print("| workload | measured | target | met |\n|---|---|---|---|")
    for name, measured, target, met in results:
        print(f"| {name} | {measured} | {target} | {'' if met is None else 'yes' if met else 'NO'} |")


if __name__ == "__main__":
    main()
