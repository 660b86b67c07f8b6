"""Waits that end at a deadline, or as soon as the run is called off."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

called_off = threading.Event()


class CalledOff(Exception):
    pass


class Broken(Exception):
    """The run cannot go on."""


def pause(seconds: float) -> None:
    if called_off.wait(seconds):
        raise CalledOff


def until(condition: Callable[[], T | None], what: str, seconds: float = 150) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Broken(f"waited {seconds:g} s in vain for {what}")
        pause(0.05)
    return value
