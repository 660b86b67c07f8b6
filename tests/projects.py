"""A module of tasks in a folder of its own, with real worker processes."""

import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import uuid

import psutil

HEADER = """\
import asyncio, json, os, pathlib, signal, time
import jobkeep
from jobkeep import current_job

app = jobkeep.App({url!r}, schema={schema!r}, direct_url={direct_url!r})
FOLDER = pathlib.Path(__file__).parent


def note(event, **more):
    job = current_job()
    line = dict(event=event, job=job.id, attempt=job.attempt, pid=os.getpid(), at=time.time(), **more)
    with open(FOLDER / "notes", "a") as notes:
        notes.write(json.dumps(line) + "\\n")


def is_open(gate):
    return (FOLDER / gate).exists()


def wait_for(gate):
    while not is_open(gate):
        time.sleep(0.02)

"""


class Project:
    """Its attributes are the module's. Tasks call `note(event)` and `wait_for(gate)`."""

    def __init__(self, source, url, schema, folder, direct_url=None):
        self.folder = folder
        self.name = f"tasks_{uuid.uuid4().hex[:8]}"
        (folder / f"{self.name}.py").write_text(
            HEADER.format(url=url, schema=schema, direct_url=direct_url) + textwrap.dedent(source)
        )
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
        self.module = importlib.import_module(self.name)
        self._workers = []

    def __getattr__(self, name):
        return getattr(self.module, name)

    def start(self, *arguments):
        """Run Python in the project's folder, in a process group of its own."""
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen(
                [sys.executable, *arguments], cwd=self.folder, stdout=log, stderr=log, start_new_session=True
            )
        self._workers.append(process)
        return process

    def worker(self, **options):
        """One process that calls `app.work`."""
        return self.start("-c", f"import {self.name}; {self.name}.app.work(**{options!r})")

    def supervisor(self, *arguments):
        return self.start("-m", "jobkeep", "worker", f"{self.name}:app", *arguments)

    def notes(self, event=None):
        path = self.folder / "notes"
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        notes = [json.loads(line) for line in lines if line.endswith("\n")]
        return [note for note in notes if event in (None, note["event"])]

    def open(self, gate):
        (self.folder / gate).touch()

    @property
    def log(self):
        path = self.folder / "log"
        return path.read_text() if path.exists() else ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._workers:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        self.module.app.close()
        sys.path.remove(str(self.folder))
        del sys.modules[self.name]
        print(self.log)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
