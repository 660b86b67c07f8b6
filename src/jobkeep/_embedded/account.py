"""The account that the server runs as: the caller's own, except that PostgreSQL refuses root."""

from __future__ import annotations

import os
import pwd
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobkeep._errors import ConfigurationError


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    borrowed: bool

    def run(
        self,
        command: Sequence[str | Path],
        *,
        cwd: str | Path = "/",
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> subprocess.CompletedProcess[str]:
        # The caller's PGPORT, PGOPTIONS and the like are meant for some other server.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        return subprocess.run(
            command,
            cwd=cwd,
            env={**inherited, "LC_ALL": "C", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            pass_fds=pass_fds,
            user=self.uid if self.borrowed else None,
            group=self.gid if self.borrowed else None,
            extra_groups=[] if self.borrowed else None,
            # Ctrl-C at the terminal must not reach a server that is starting or stopping.
            start_new_session=True,
        )

    def can_reach(self, path: Path) -> bool:
        """Whether this account may enter the folder, or run the program, at `path`."""
        if not self.borrowed:
            return os.access(path, os.X_OK)
        return self.run(["/bin/sh", "-c", 'test -x "$1"', "sh", path]).returncode == 0

    def own(self, path: Path | int) -> None:
        if self.borrowed:
            os.chown(path, self.uid, self.gid)


def server_account() -> Account:
    if os.geteuid() != 0:
        return Account("your account", os.geteuid(), os.getegid(), borrowed=False)
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            entry = pwd.getpwnam(name)
            return Account(f"the account {name}", entry.pw_uid, entry.pw_gid, borrowed=True)
    raise ConfigurationError(
        "PostgreSQL does not run as root, and this machine has no account named postgres or nobody: "
        "add one, or run as an ordinary user"
    )
