"""One adapter for each queue. Each is imported only on demand, so a process holds one library alone."""

from importlib import import_module

from race.queues.base import Adapter

# Display name, and the package whose version is reported.
QUEUES = {
    "jobkeep": ("jobkeep", "jobkeep"),
    "pgqueuer": ("PgQueuer", "pgqueuer"),
    "oban": ("Oban", "oban"),
    "procrastinate": ("Procrastinate", "procrastinate"),
    "chancy": ("Chancy", "chancy"),
    "awa": ("Awa", "awa-pg"),
}


def load(name: str) -> type[Adapter]:
    return import_module(f"race.queues.{name}").Queue
