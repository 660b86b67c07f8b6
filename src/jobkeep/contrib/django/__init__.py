"""Add "jobkeep.contrib.django" to INSTALLED_APPS, and declare tasks on this package's `app`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobkeep.contrib.django._app import app as app
else:

    def __getattr__(name):
        # The app reads the settings, which may not be loaded when this package is.
        if name != "app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from jobkeep.contrib.django._app import app

        return app
