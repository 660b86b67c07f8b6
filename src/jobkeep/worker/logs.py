"""Logging for `jobkeep worker`."""

from __future__ import annotations

import logging


def log_to_stderr(level: str) -> None:
    """Does nothing if the user's code has set logging up itself."""
    logging.basicConfig(
        level=level.upper(), format="%(asctime)s %(levelname)s [%(process)d] %(name)s: %(message)s"
    )
