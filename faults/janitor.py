"""A process that removes the run's process groups and namespaces when the run ends, however it ends."""

import contextlib
import os
import signal
import subprocess
import sys


class Janitor:
    def __init__(self) -> None:
        # In a session of its own, where no signal to the run's group reaches it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        )

    def remember(self, kind: str, name: object) -> None:
        self._process.stdin.write(f"remember {kind} {name}\n".encode())

    def forget(self, kind: str, name: object) -> None:
        self._process.stdin.write(f"forget {kind} {name}\n".encode())

    def close(self) -> None:
        self._process.communicate()


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    things = set()
    for line in sys.stdin:
        verb, kind, name = line.split()
        (things.add if verb == "remember" else things.discard)((kind, name))
    for kind, name in sorted(things):
        if kind == "group":
            with contextlib.suppress(ProcessLookupError):
                os.killpg(int(name), signal.SIGKILL)
        else:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


if __name__ == "__main__":
    main()
