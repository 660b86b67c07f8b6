"""A folder of files in, searchable text in PostgreSQL out. Needs the `extract` extra."""

from jobkeep.extract._batch import Batch, enqueue, run
from jobkeep.extract._documents import delete, get, search
from jobkeep.extract._reading import pages
from jobkeep.extract._schema import migrate
from jobkeep.extract._summary import Group, Summary
from jobkeep.extract._tasks import tasks
from jobkeep.extract._values import (
    Adapter,
    Document,
    Hit,
    Page,
    Reason,
    Repair,
    SourceUnavailable,
    Unreadable,
)

__all__ = [
    "Adapter",
    "Batch",
    "Document",
    "Group",
    "Hit",
    "Page",
    "Reason",
    "Repair",
    "SourceUnavailable",
    "Summary",
    "Unreadable",
    "delete",
    "enqueue",
    "get",
    "migrate",
    "pages",
    "run",
    "search",
    "tasks",
]
