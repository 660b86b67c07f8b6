"""What the dashboard, the operator's commands and the metrics read from a queue."""

from jobkeep._overview.reader import Overview

__all__ = ["Overview"]
