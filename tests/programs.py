"""Finds the outside programs that some tests need. `scripts/test` installs them."""

import os
import shutil
import sys

OTHER_NAMES = {
    "chromium": [
        "chromium-browser",
        "google-chrome",
        "/Applications/Chromium.app/Contents/MacOS/Chromium",
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    ],
    "pgbouncer": ["/usr/sbin/pgbouncer"],
}


def find_program(name):
    return next(filter(None, map(shutil.which, (name, *OTHER_NAMES.get(name, ())))), None)


def require_program(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    import pytest

    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return find_program(name) or stop(f"{name} is not installed")


if __name__ == "__main__":
    sys.exit(find_program(sys.argv[1]) is None)
