"""Runs Python in a child process under caps on memory and CPU time, so that a runaway fails alone."""

import os
import resource
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
GIB = 1 << 30


def confined(*arguments, memory=2 * GIB, seconds=30, **limits):
    """Other limits go by their names, as in NOFILE=64. The cap on memory leaves out mapped files."""

    def confine():
        for name, value in {"DATA": memory, "CPU": seconds, "CORE": 0, **limits}.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))

    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, preexec_fn=confine, capture_output=True, text=True)
