"""Which fault comes when and where. The seed decides all of it."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from faults.hosts import DEFAULT_LEASE, PRODUCERS, SHORT_LEASE, WORKERS

KILLS = ("kill-process", "kill-group", "vanish", "restart")  # these end the worker's code
SILENCES = ("freeze", "cut", "blip")  # after these it goes on
OUTAGES = ("crash", "crash-backend", "stall", "failover", "silent-failover")
KINDS = KILLS + SILENCES + OUTAGES
ROUND_SECONDS = 48


class Strike(NamedTuple):
    kind: str
    host: str  # with an outage, a worker that `crash` kills as well
    seconds: float  # how long it lasts, beyond what it has to wait for


class Round(NamedTuple):
    """`long` outlasts a default lease, so `quick` is played meanwhile. The outages follow."""

    long: list[Strike]
    quick: list[Strike]
    outages: list[Strike]

    def only(self, kinds: list[str]) -> "Round":
        return Round(*([strike for strike in lane if strike.kind in kinds] for lane in self))


def rounds(seed: int, planned: int) -> Iterator[Round]:
    """The planned rounds, and then more for as long as there are jobs to enqueue."""
    draw = random.Random(seed)

    def strike(kind: str, *hosts: str) -> Strike:
        return Strike(kind, draw.choice(hosts), draw.uniform(0.3, 2))

    for number in range(10 * planned + 10):
        slow, other = draw.sample(DEFAULT_LEASE, 2)
        long = strike(("vanish", "freeze", "vanish", "cut")[number % 4], slow)
        quick = [strike(kind, other) for kind in ("kill-process", "kill-group", "restart")]
        quick += [strike(kind, *SHORT_LEASE) for kind in ("freeze", "cut")]
        quick += [strike("blip", *PRODUCERS), strike("blip", other, *SHORT_LEASE)]
        draw.shuffle(quick)
        outages = ["crash" if number % 2 == 0 else "crash-backend"]
        if planned == 1 and number == 0:
            outages += ["crash-backend", "failover"]
        elif number < planned - 1:
            outages.append("silent-failover" if number == planned - 2 else "stall")
        victims = SHORT_LEASE if planned == 1 else WORKERS  # whose jobs come back sooner after an outage
        yield Round([long], quick, [strike(kind, *victims) for kind in outages])
