"""Finds the outside programs that some tests need. `scripts/test` installs them."""

import os
import shutil

import pytest

OTHER_NAMES = {
    "chromium": [
        "chromium-browser",
        "google-chrome",
        "/Applications/Chromium.app/Contents/MacOS/Chromium",
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    ],
    "pgbouncer": ["/usr/sbin/pgbouncer"],
}


def require_program(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    for candidate in (name, *OTHER_NAMES.get(name, ())):
        if path := shutil.which(candidate):
            return path
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    stop(f"{name} is not installed")
