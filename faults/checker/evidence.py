"""A ledger's entries, sorted into what the rules ask for."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from msgspec import Struct

from faults.ledger import End, Entry, Fault, Mark, Offer, Start, Stored, Verdict
from faults.plan import KILLS, SILENCES

Name = tuple[str, int]  # a job's task and number


class Run(Struct, gc=False):
    task: str
    n: int
    job: int
    claim: int
    host: str
    began: float
    ended: float
    finished: bool  # its end is in the ledger
    saw: int | str | None

    def __str__(self) -> str:
        return (
            f"{self.task} {self.n} (job {self.job}, claim {self.claim}, on {self.host} at {self.began:.3f})"
        )


class Evidence:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.all: dict[type, list] = defaultdict(list)
        for entry in entries:
            self.all[type(entry)].append(entry)
        self.faults: list[Fault] = sorted(self.all[Fault], key=lambda fault: fault.began)
        self._verdicts: dict[int, Verdict] = {verdict.first: verdict for verdict in self.all[Verdict]}
        self._marks: list[Mark] = sorted(self.all[Mark], key=lambda mark: mark.at)
        self._highest_claims = list(accumulate((mark.claim for mark in self._marks), max))

        self.stored: dict[Name, list[Stored]] = {}
        for row in self.all[Stored]:
            self.stored.setdefault((row.task, row.n), []).append(row)
        ends = {(end.job, end.claim): end for end in self.all.pop(End, ())}
        self.runs: dict[Name, list[Run]] = {}  # each job's, by claim
        self.runs_of_task: dict[str, list[Run]] = defaultdict(list)
        for start in sorted(self.all.pop(Start, ()), key=lambda start: start.claim):
            run = self._run(start, ends.get((start.job, start.claim)))
            self.runs.setdefault((run.task, run.n), []).append(run)
            self.runs_of_task[run.task].append(run)

    def _run(self, start: Start, end: End | None) -> Run:
        if end is not None:
            ended = end.at
        else:
            kills = (
                f for f in self.faults if f.kind in KILLS and f.host == start.host and f.ended >= start.at
            )
            ended = next((max(kill.began, start.at) for kill in kills), math.inf)
        who = start.task, start.n, start.job, start.claim, start.host
        return Run(*who, start.at, ended, end is not None, end and end.saw)

    def offers(self, *outcomes: str, kind: str | None = None) -> Iterator[tuple[Offer, Verdict]]:
        for offer in self.all[Offer]:
            verdict = self._verdicts.get(offer.first) or Verdict(offer.first, "unknown")
            if verdict.outcome in outcomes and kind in (None, offer.kind):
                yield offer, verdict

    def succeeded(self, task: str) -> Iterator[Stored]:
        return (row for row in self.all[Stored] if row.task == task and row.state == "succeeded")

    def last_run(self, task: str, n: int) -> Run | None:
        return self.runs.get((task, n), [None])[-1]

    def claimed_after(self, run: Run) -> float:
        """A time at which the run's claim had not yet been made."""
        place = bisect_left(self._highest_claims, run.claim)
        return self._marks[place - 1].at if place else -math.inf

    def on_monotonic_clock(self, wall: float) -> float:
        mark = min(self._marks, key=lambda mark: abs(mark.wall - wall))
        return mark.at + wall - mark.wall

    def held_until(self, run: Run) -> float:
        """Until when a run counts as the job's holder.

        That is its end, unless its host was frozen or cut off while it had the claim and the job was
        claimed again: then it is the start of that fault, which may lie before the run's own start.
        """
        if self.runs[run.task, run.n][-1] is not run:
            for fault in self.faults:
                is_silence = fault.kind in SILENCES and fault.host == run.host
                if is_silence and fault.began < run.ended and self.claimed_after(run) < fault.ended:
                    return fault.began
        return run.ended

    def rescues(self) -> dict[str, list[float]]:
        """For each kind of fault, the seconds from each to the next start of the job that it hit."""
        seconds = defaultdict(list)
        for fault in self.faults:
            if fault.witness is not None:
                starts = (run.began for run in self.runs["witness", fault.witness] if run.began > fault.began)
                seconds[fault.kind].append(min(starts) - fault.began)
        return seconds
