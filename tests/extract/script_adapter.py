"""An adapter from another package. Each line of a .script file is a page, or a fault to act out."""

import os
import signal
import subprocess
import sys
import time
from datetime import date
from pathlib import Path

from jobkeep.extract import Page


class Adapter:
    name = "script"

    def accepts(self, file_name):
        return file_name.endswith(".script")

    def unavailable(self):
        return os.environ.get("SCRIPT_ADAPTER_LACKS")

    def metadata(self, file):
        if b"bad metadata" in file.read():
            raise ValueError("no metadata today")
        return {
            "Ke\0y": b"ab\xffc",
            "Key": "clean",
            "Tags": ["x\ud800", float("nan")],
            "Day": date(2020, 1, 2),
        }

    def pages(self, file, cursor):
        lines = file.read().decode().splitlines()
        for index in range(cursor or 0, len(lines)):
            act_out(*lines[index].partition(" ")[::2])
            yield Page(lines[index]), index + 1


def act_out(word, argument):
    hoard = []
    if word == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif word == "raise":
        raise ValueError("bad\0 byte")
    elif word == "delegate":
        subprocess.run([sys.executable, "-c", "import time; hoard = b'x' * 400 * 2**20; time.sleep(60)"])
    elif word == "sleep":
        time.sleep(float(argument))
    elif word == "note":
        with open(argument, "a") as notes:
            notes.write("read\n")
    while word == "hog" and len(hoard) < 100:
        hoard.append(b"x" * 2**24)
        time.sleep(0.01)
    while word in ("hang", "hog") or (word == "wait" and not Path(argument).exists()):
        time.sleep(0.02)
