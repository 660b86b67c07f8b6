"""Run as a child of a temporary cluster's owner: deletes the cluster if the owner dies first."""

import os
import signal
import sys
import time
from pathlib import Path

from jobkeep._embedded.cluster import Cluster

if __name__ == "__main__":
    # A service manager that stops the owner signals all its processes, and this one has work to do then.
    signal.signal(signal.SIGTERM, lambda *_: None)
    # Not a pipe, which the owner's forked children would hold open.
    while os.getppid() == int(sys.argv[1]):
        time.sleep(0.2)
    Cluster(Path(sys.argv[2])).delete()
