"""What a row is, and when its figures are out of line."""

from collections.abc import Callable
from dataclasses import dataclass

from every_path.scene import Scene

SYNC, BOTH = ("sync",), ("sync", "async")
SCALES = (1, 10)
# Differences below this many seconds are noise.
_SLACK = 0.0005

Figures = dict[tuple[str, int], float]


@dataclass(frozen=True)
class Row:
    name: str
    # Sets up, makes one timed call through the scene, and checks what came of it.
    play: Callable[[Scene, int], None]
    # The small input, such as 2,000 "jobs". With none, only the tables around the call grow.
    size: int = 0
    unit: str = ""
    ways: tuple[str, ...] = BOTH

    def growth(self, figures: Figures) -> float:
        return max(figures[way, SCALES[1]] / figures[way, SCALES[0]] for way in self.ways)

    def complaints(self, figures: Figures) -> list[str]:
        most = 15 if self.size else 2
        return [
            f"{way} grows more than {most} times"
            for way in self.ways
            if figures[way, SCALES[1]] > most * figures[way, SCALES[0]] + _SLACK
        ]
