"""What happened, in append-only files that jobkeep knows nothing of: one for each process.

Times are on the monotonic clock, which all processes of a machine share. A job is known by its task and
its argument `n`, since PostgreSQL may give out the id of a rolled-back job again after a crash.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

Outcome = Literal["committed", "rolled back", "refused", "unknown"]


class Entry(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class Offer(Entry):
    """Written before an enqueue of the jobs numbered from `first`."""

    first: int
    count: int
    kind: str
    at: float

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + self.count)


class Verdict(Entry):
    """What the producer was told. With `refused` it was told that nothing was written."""

    first: int
    outcome: Outcome
    ids: list[int] = []


class Start(Entry):
    task: str
    n: int
    job: int
    claim: int
    host: str
    at: float


class End(Entry):
    job: int
    claim: int
    at: float
    saw: int | str | None = None


class Item(Entry):
    """A resuming loop's body ran."""

    n: int
    index: int


class Fault(Entry):
    """`ended` is when a killed worker was gone, or when all that the fault hit had heartbeats again."""

    kind: str
    host: str
    began: float
    ended: float
    witness: int | None = None  # the job that was on the host, and whose rescue is timed


class Mark(Entry):
    """No claim token above `claim` had been given out at this time."""

    at: float
    wall: float
    claim: int


# The rest is copied from the database once all work is done.


class Stored(Entry):
    task: str
    n: int
    job: int
    state: str
    attempt: int = 1
    result: str | None = None
    bundle: int | None = None
    repairs: int = 0


class StoredBundle(Entry):
    id: int
    total: int
    succeeded: int
    failed: int
    cancelled: int
    finished: bool


class Effect(Entry):
    """A row that a task wrote in the transaction of an item, or of its own completion."""

    n: int
    index: int


class Count(Entry):
    """What `app.jobs.count(state=...)` gave."""

    state: str
    jobs: int


class Leftover(Entry):
    """Bookkeeping that an idle queue must not have."""

    what: str
    amount: int


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(
    Offer | Verdict | Start | End | Item | Fault | Mark | Stored | StoredBundle | Effect | Count | Leftover
).decode_lines


class Ledger:
    """Unbuffered, so an entry outlives a `kill -9` that comes right after it."""

    def __init__(self, folder: Path, writer: str) -> None:
        descriptor, path = tempfile.mkstemp(".jsonl", f"{writer}-", folder)
        os.close(descriptor)
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115

    def add(self, entry: Entry) -> None:
        self._file.write(_encode(entry) + b"\n")

    def close(self) -> None:
        self._file.close()


def read(folder: Path) -> Iterator[Entry]:
    for path in sorted(folder.glob("*.jsonl")):
        data = path.read_bytes()
        yield from _decode(data[: data.rfind(b"\n") + 1])  # a kill can tear the last line
