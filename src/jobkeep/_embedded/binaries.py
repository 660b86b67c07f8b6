"""Finds the folder that holds PostgreSQL's server programs."""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from jobkeep._embedded.account import Account
from jobkeep._errors import ConfigurationError

_PROGRAMS = ("initdb", "pg_ctl", "postgres")

# Where packages put the server when they keep it off PATH.
_INSTALL_PATTERNS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/libexec/postgresql*",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)


class PostgresMissing(ConfigurationError):
    """The machine has no PostgreSQL server programs."""


def find_binaries(account: Account, major: str | None = None) -> Path:
    """The first installation that `account` can run, of the `major` version if data needs one."""
    unfit = []
    for folder in _candidates():
        if not all(os.access(folder / program, os.X_OK) for program in _PROGRAMS):
            continue
        if not account.can_reach(folder / "postgres"):
            unfit.append(f"{account.name}, which runs the server, may not run the programs in {folder}")
        elif major and major not in _version(account, folder)[:1]:
            unfit.append(f"the data was made by PostgreSQL {major}, and {folder} holds another version")
        else:
            return folder
    if unfit:
        raise ConfigurationError(f"{unfit[0]}: set JOBKEEP_PG_BIN to the bin folder of one that fits")
    if chosen := os.environ.get("JOBKEEP_PG_BIN"):
        raise ConfigurationError(f"JOBKEEP_PG_BIN is {chosen}, which lacks one of {', '.join(_PROGRAMS)}")
    raise PostgresMissing(
        "PostgreSQL's server is not installed: run `apt install postgresql` or "
        "`brew install postgresql@17`, or set JOBKEEP_PG_BIN to the folder that holds initdb"
    )


def _candidates() -> Iterator[Path]:
    if chosen := os.environ.get("JOBKEEP_PG_BIN"):
        yield Path(chosen).expanduser().absolute()
        return
    if pg_ctl := shutil.which("pg_ctl"):
        yield Path(pg_ctl).resolve().parent
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if answer.returncode == 0:
            yield Path(answer.stdout.strip())
    yield Path(os.environ.get("CONDA_PREFIX", sys.base_prefix), "bin")
    for pattern in _INSTALL_PATTERNS:
        yield from map(Path, sorted(glob.glob(pattern), key=_numbers, reverse=True))


def _version(account: Account, folder: Path) -> list[str]:
    return re.findall(r"\d+", account.run([folder / "postgres", "--version"]).stdout)


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]
