"""Helpers for testing code that enqueues or runs jobs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobkeep.testing.modes import Inline as Inline
    from jobkeep.testing.modes import Recording as Recording
    from jobkeep.testing.modes import inline as inline
    from jobkeep.testing.modes import record as record
    from jobkeep.testing.resuming import arun_interrupted as arun_interrupted
    from jobkeep.testing.resuming import run_interrupted as run_interrupted
else:
    # pytest imports this package for its plugin in every run, so names load on first use.
    _HOMES = {
        **dict.fromkeys(["Inline", "Recording", "inline", "record"], "modes"),
        **dict.fromkeys(["arun_interrupted", "run_interrupted"], "resuming"),
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'jobkeep.testing' has no attribute {name!r}")
        return getattr(import_module(f"jobkeep.testing.{_HOMES[name]}"), name)
