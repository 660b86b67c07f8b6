"""Time that a test can move."""

from datetime import UTC, datetime, timedelta


class Clock:
    """Follows the real clock, ahead by what was skipped. Given a `start`, it moves only by skipping."""

    def __init__(self, start: datetime | None) -> None:
        self._start = start
        self._skipped = timedelta()

    def now(self) -> datetime:
        return (self._start or datetime.now(UTC)) + self._skipped

    def after(self, seconds: float) -> datetime:
        return self.now() + timedelta(seconds=seconds)

    def skip_to(self, moment: datetime) -> None:
        self._skipped += max(moment - self.now(), timedelta())
