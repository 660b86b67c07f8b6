"""Plays seeded runs of random operations on both queues, and compares all that can be looked up."""

import random

import pytest

import jobkeep
from jobkeep.testing import inline


def play(app, drain, seed):
    chance = random.Random(seed)
    targets, bundles, answers, snapshots = [], [], [], []
    broken = {1, 2}

    @app.task(name="step", retry=3600)
    def step(n):
        if n in broken:
            raise jobkeep.Fail("no") if n == 1 else ValueError("not yet")
        return n

    def prepare():
        options = chance.choice(
            [
                {},
                {"run_after": 3600},
                {"unique": True},
                {"unique": "key", "debounce": chance.choice([0, 3600])},
                {"once": chance.choice("ab")},
                *[{"after": chance.sample(targets, min(len(targets), 2))}] * 2,
                {"after": targets[-1:], "after_failure": "run"},
            ]
        )
        return step.using(**options).prepare(chance.randrange(5))

    def note(ids):
        # PostgreSQL skips an id for each twin, so jobs are compared by their place.
        targets.extend(sorted(set(ids) - set(targets)))

    def look():
        jobs, found = app.jobs.list(limit=1000), app.bundles.list()
        note([job.id for job in jobs])
        place = {target: index for index, target in enumerate(targets)}.get
        return [
            {
                place(j.id): (
                    j.state,
                    j.args,
                    j.result,
                    j.attempt,
                    place(j.bundle),
                    len(j.errors),
                    not j.run_at,
                )
                for j in jobs
            },
            {place(b.id): (b.total, b.succeeded, b.failed, b.cancelled, b.finished) for b in found},
        ]

    for _ in range(60):
        action = chance.choice(
            ["enqueue"] * 5 + ["bundle", "bundle", "job", "job", "group", "drain", "prune"]
        )
        if action == "enqueue" or not targets:
            (handle,) = app.enqueue_many([prepare()])
            note([handle.id])
            answers.append(targets.index(handle.id))
        elif action == "bundle":
            members = [prepare() for _ in range(chance.randrange(3))]
            bundles.append(app.enqueue_bundle("b", members, then=step.prepare(0)).id)
            note(bundles[-1:])
        elif action == "job":
            change = chance.choice([app.jobs.cancel, app.jobs.retry, app.jobs.retry, app.jobs.delete])
            answers.append(change(id=chance.choice(targets)))
        elif action == "group" and bundles:
            change = chance.choice([app.bundles.cancel, app.bundles.retry, app.bundles.delete])
            answers.append(change(chance.choice(bundles)))
        elif action == "drain":
            drain()
            broken.symmetric_difference_update({1})
        elif action == "prune" and chance.random() < 0.3:
            answers.append(app.jobs.prune(older_than=0))
        snapshots.append((action, answers[-1:], *look()))
    return snapshots


@pytest.mark.parametrize("seed", range(4))
def test_both_queues_go_through_the_same_states(app, seed):
    on_postgres = play(app, lambda: app.work(until_idle=True, concurrency=1), seed)
    other = jobkeep.App("postgresql:///unused")
    with inline(other, eager=False) as queue:
        in_memory = play(other, queue.drain, seed)
    for number, (expected, got) in enumerate(zip(on_postgres, in_memory, strict=True)):
        assert got == expected, f"after operation {number}"
