import io
import json
import sys
from typing import NamedTuple

import pytest

from jobkeep.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that a failed command printed."""
        assert self.status != 0
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `jobkeep ...` in this process, in an empty folder, with no database named."""
    monkeypatch.chdir(tmp_path)
    for variable in ("JOBKEEP_DATABASE_URL", "DATABASE_URL"):
        monkeypatch.delenv(variable, raising=False)

    def run(*arguments, stdin=b"", terminal=False, app=None):
        monkeypatch.setattr(sys, "stdin", type("Stdin", (io.TextIOWrapper,), {})(io.BytesIO(stdin)))
        sys.stdin.isatty = lambda: terminal
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments], app=app)
        except SystemExit as ended:
            status = ended.code
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture
def cli(command, app):
    """The same, with options that name the `app` fixture's schema."""
    named = ("--database-url", app.url, "--schema", app.schema)
    return lambda *arguments, **options: command(*arguments, *named, **options)
