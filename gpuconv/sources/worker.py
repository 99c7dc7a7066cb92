"""Runs `gpuconv.sources.pytorch` in a process of its own.

That frees PyTorch's memory before the compiler starts, keeps its chatter in a log, and keeps its copy of LLVM away
from a graphics driver's.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from gpuconv.errors import ModelError, UsageError


def require_packages(what: str, packages: Sequence[str]) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise UsageError(f"{what} needs {', '.join(missing)}; run `pip install 'gpuconv[export]'`")


def run_worker(arguments: Sequence[str | Path], log: Path, failure: str) -> None:
    """`failure` begins the message if it fails. The log is kept only then."""
    home = str(Path(__file__).parents[2])
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONIOENCODING": "utf-8"}
    if Path(home).name not in ("site-packages", "dist-packages"):
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [home, os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as scratch, log.open("wb") as output:
        cause = Path(scratch, "cause")
        # -P keeps the working folder off the path: it may be the repository, whose code must never run.
        command = [sys.executable, "-P", "-m", "gpuconv.sources.pytorch", cause, *arguments]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)
        reason = cause.read_text("utf-8") if cause.exists() else "PyTorch was stopped, perhaps for want of memory"
    if done.returncode:
        raise ModelError(f"{failure}: {reason}\nThe full log is in {log}")
    log.unlink(missing_ok=True)
