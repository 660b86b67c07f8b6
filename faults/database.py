"""Sets up the run's own database, and copies what it holds in the end to the ledger."""

import re

import psycopg

import jobkeep
from faults.ledger import Count, Effect, Ledger, Leftover, Stored, StoredBundle
from faults.waiting import Broken

_FENCED = ("_finish", "_record", "_save", "_hold_claim", "begin_item", "_beat")
_FENCE = re.compile(r"\b(and|or) (?:j\.)?claim = (?:claims\[.*?\]|\(.*?\)::bigint|token|begin_item\.claim)")

_QUERIES = {
    Stored: """
        select task, coalesce((args->>'n')::bigint, extract(epoch from scheduled_for)::bigint), id, state,
            attempt, result #>> '{}', bundle, jsonb_array_length(repairs)
        from jobkeep.jobs""",
    StoredBundle: """
        select id, total, succeeded, failed, cancelled, finished_at is not null from jobkeep.bundles""",
    Effect: "select n, index from effect",
    Leftover: """
        select 'slots of limits', coalesce(sum(abs(running)), 0)::bigint from jobkeep.limit_key
        union all select 'held ordered keys', count(holder) from jobkeep.limit_key
        union all select 'chores', count(*) from jobkeep.chore""",
}
UNFINISHED = """
    select (select count(*) from jobkeep.job where task <> 'tick') + (select count(*) from jobkeep.chore)"""


def install(url: str) -> None:
    with jobkeep.App(url) as app, app.connect() as connection:
        app.migrate()
        # With no unique index, which would hide a double.
        connection.execute("create table effect (n bigint not null, index integer not null)")


def break_fencing(url: str) -> None:
    """Take the comparison of claim tokens out of every function that has one."""
    with psycopg.connect(url) as connection:
        for name in _FENCED:
            query = "select pg_get_functiondef(%s::regproc)"
            (source,) = connection.execute(query, (f"jobkeep.{name}",)).fetchone()
            unfenced, fences = _FENCE.subn(r"\1 true", source)
            if not fences:
                raise Broken(f"found no fence to break in jobkeep.{name}")
            connection.execute(unfenced)


def copy_to_ledger(url: str, ledger: Ledger) -> None:
    with jobkeep.App(url) as app, app.connect() as connection:
        for entry, query in _QUERIES.items():
            for row in connection.cursor().stream(query, size=10_000):
                ledger.add(entry(*row))
        for state in ("succeeded", "failed", "cancelled"):
            ledger.add(Count(state, app.jobs.count(state=state)))
