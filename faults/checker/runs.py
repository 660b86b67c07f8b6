"""Rules about when code ran, and whose outcome counted."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise

from faults import mix
from faults.checker.evidence import Evidence, Run
from faults.ledger import Stored

# A rate is booked a moment before the claim's token is drawn, and only the token can be seen from outside.
BOOKING_SECONDS = 0.5


def fenced(evidence: Evidence) -> Iterator[str]:
    for row in evidence.all[Stored]:
        if row.state in ("succeeded", "failed"):
            last = evidence.last_run(row.task, row.n)
            if last is None:
                yield f"{row.task} {row.n} has {row.state}, but never ran"
            elif row.state == "succeeded" and row.result != str(last.claim):
                yield f"the result of claim {row.result} was stored for {last}"


def no_overlap(evidence: Evidence) -> Iterator[str]:
    for runs in evidence.runs.values():
        for run in runs:
            if run.ended == math.inf:
                yield f"{run} never ended, and nothing killed its worker"
        for first, second in combinations(runs, 2):
            if first.claim == second.claim:
                yield f"{second} ran twice under one claim"
            elif second.began < evidence.held_until(first):
                yield f"{second} began while {first} ran on a healthy worker"


def _crowded(evidence: Evidence, runs: Iterable[Run], most: int) -> Iterator[str]:
    holding: list[float] = []
    for run in sorted(runs, key=lambda run: run.began):
        if (until := evidence.held_until(run)) > run.began:
            holding = [*(other for other in holding if other > run.began), until]
            if len(holding) > most:
                yield f"{run} made {len(holding)} at once, where {most} may run"


def concurrency_held(evidence: Evidence) -> Iterator[str]:
    by_tenant = defaultdict(list)
    for run in evidence.runs_of_task["limited"]:
        by_tenant[run.n % mix.TENANTS].append(run)
    for runs in by_tenant.values():
        yield from _crowded(evidence, runs, mix.AT_ONCE)


def rate_held(evidence: Evidence) -> Iterator[str]:
    """A rate counts claims. Each lies between the last mark before its token and the start of its run."""
    runs = evidence.runs_of_task["rated"]
    spans = [(evidence.claimed_after(run), run.began) for run in runs]
    for place, (opens, _) in enumerate(spans):
        closes = opens + mix.PER_SECONDS - BOOKING_SECONDS
        claims = sum(latest < closes for _, latest in spans[place:])
        if claims > mix.RATE:
            yield f"{claims} claims within {mix.PER_SECONDS:g} s from {runs[place]}, where {mix.RATE} may be"


def order_held(evidence: Evidence) -> Iterator[str]:
    for offer, _ in evidence.offers("committed", "unknown", kind="ordered"):
        runs = [run for n in offer.numbers for run in evidence.runs.get(("ordered", n), ())]
        yield from _crowded(evidence, runs, 1)
        for earlier, later in pairwise(runs):
            if later.claim < earlier.claim:
                yield f"{later} was claimed before {earlier}"
