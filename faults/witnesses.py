"""Keeps one job running on the host that is about to be hit, so that there is a rescue to wait for and time.

The run and the `witness` task agree through files, which no fault touches.
"""

from pathlib import Path

from faults.waiting import pause, until


def volunteer(folder: Path, host: str, n: int) -> Path | None:
    """For the task: a file that it must outlast, if it is wanted."""
    folder /= "witnesses"
    if (second := folder / f"second-{n}").exists():
        (folder / f"rescued-{n}").touch()
        return second
    try:
        return (folder / f"wanted-{host}").rename(folder / f"first-{host}-{n}")
    except FileNotFoundError:
        return None


class Witness:
    def __init__(self, folder: Path, host: str) -> None:
        self._folder = folder / "witnesses"
        (self._folder / f"wanted-{host}").touch()
        self._first = until(
            lambda: next(self._folder.glob(f"first-{host}-*"), None), f"a job to start on {host}"
        )
        self.n = int(self._first.name.rpartition("-")[2])
        self._second = self._folder / f"second-{self.n}"
        self._second.touch()

    def wait_for_rescue(self) -> None:
        until((self._folder / f"rescued-{self.n}").exists, f"the rescue of witness {self.n}")

    def release(self) -> None:
        """The stale run ends while its successor still runs, so only the fence keeps its outcome out."""
        self._first.unlink()
        pause(0.5)
        self._second.unlink()
