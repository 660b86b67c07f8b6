"""A cluster that is gone when its owner is, however the owner ends."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from jobkeep._embedded.account import server_account
from jobkeep._embedded.cluster import Cluster


@contextmanager
def temporary_cluster(
    settings: Mapping[str, str] | None = None, port: int | None = None
) -> Iterator[Cluster]:
    """Run a new cluster for the length of the block.

    With `port` it also listens on 127.0.0.1, at `tcp_url`; 0 picks a free port.
    """
    owner = os.getpid()
    cluster = Cluster(_make_directory(), settings, _free_port() if port == 0 else port)
    janitor = subprocess.Popen(
        [sys.executable, "-P", "-m", "jobkeep._embedded.janitor", str(owner), cluster.directory],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])},
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # Out of reach of a signal to the owner's whole process group.
        start_new_session=True,
    )
    try:
        cluster.start()
        yield cluster
    finally:
        # A forked child that unwinds through this block does not own the cluster.
        if os.getpid() == owner:
            cluster.delete()
            janitor.kill()
            janitor.wait()


def _make_directory() -> Path:
    account = server_account()
    parent = Path(tempfile.gettempdir())
    directory = Path(tempfile.mkdtemp(prefix="jobkeep-", dir=parent if account.can_reach(parent) else "/tmp"))
    if account.borrowed:
        directory.chmod(0o711)
    return directory


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
