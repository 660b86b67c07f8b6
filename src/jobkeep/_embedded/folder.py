"""The cluster that `jobkeep db start` keeps for a project folder."""

from __future__ import annotations

from pathlib import Path

from jobkeep._embedded.cluster import Cluster


def folder_cluster(folder: Path) -> Cluster:
    return Cluster(Path(folder) / ".jobkeep" / "db")


def running_url(folder: Path) -> str | None:
    cluster = folder_cluster(folder)
    return cluster.url if cluster.running else None
