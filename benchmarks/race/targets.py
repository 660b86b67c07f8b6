"""The kinds of target, and whether a figure meets one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Standing:
    """Where jobkeep's figure stands. What was not measured is None."""

    value: float
    higher_is_better: bool
    # Above 1 when jobkeep is the better, whichever way the unit runs.
    lead: float | None
    # jobkeep's figure divided by its own on the row that the target names.
    share: float | None


def _verdict(met: bool) -> str:
    return "met" if met else "missed"


@dataclass(frozen=True)
class TimesBestPeer:
    times: float
    # A lesser ratio that is worth reporting when the target is missed.
    floor: float | None = None
    # The row whose peers count, if not this one.
    row: str | None = None

    def describe(self, unit: str, higher_is_better: bool) -> str:
        return f"{self.times:g}x"

    def judge(self, standing: Standing) -> str | None:
        if standing.lead is None:
            return None
        if self.floor and self.floor <= standing.lead < self.times:
            return f"missed, but past {self.floor:g}x"
        return _verdict(standing.lead >= self.times)


@dataclass(frozen=True)
class OfOwn:
    """No worse than a multiple of jobkeep's own figure on another row."""

    share: float
    row: str

    def describe(self, unit: str, higher_is_better: bool) -> str:
        return f"{'≥' if higher_is_better else '≤'} {self.share:.0%} of `{self.row}`"

    def judge(self, standing: Standing) -> str | None:
        if standing.share is None:
            return None
        met = standing.share >= self.share if standing.higher_is_better else standing.share <= self.share
        return f"{_verdict(met)}: {standing.share:.0%}"


@dataclass(frozen=True)
class AtLeast:
    value: float
    row = None

    def describe(self, unit: str, higher_is_better: bool) -> str:
        return f"≥ {self.value:,} {unit}"

    def judge(self, standing: Standing) -> str:
        return _verdict(standing.value >= self.value)


@dataclass(frozen=True)
class AtMost:
    value: float
    row = None

    def describe(self, unit: str, higher_is_better: bool) -> str:
        return f"≤ {self.value:,} {unit}"

    def judge(self, standing: Standing) -> str:
        return _verdict(standing.value <= self.value)


Target = TimesBestPeer | OfOwn | AtLeast | AtMost
