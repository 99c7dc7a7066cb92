"""Runs gpuconv's commands as child processes, so that a crash or a hang costs one job."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import gpuconv


class StageError(Exception):
    """A command did not finish. Its job fails, and the batch goes on."""


class Processes:
    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._stopped = False
        self._environment = {**os.environ, "NO_COLOR": "1", "COLUMNS": "100", "PYTHONIOENCODING": "utf-8"}
        home = Path(gpuconv.__file__).parent.parent
        if home.name not in ("site-packages", "dist-packages"):  # a plain copy, which a child must find too
            self._environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(home), os.environ.get("PYTHONPATH")]))

    def run(self, arguments: Sequence[str], log: Path, seconds: float, result: Path) -> None:
        """Run a command that writes `result`. Raises TimeoutError if it takes longer than `seconds`."""
        with log.open("wb") as file:
            with self._lock:
                if self._stopped:
                    raise StageError("the batch was interrupted")
                process = subprocess.Popen(
                    [sys.executable, "-m", "gpuconv", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    env=self._environment,
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows' form of that
                )
                self._running.add(process)
            try:
                status = process.wait(max(seconds, 0))
            except subprocess.TimeoutExpired:
                raise TimeoutError from None
            finally:
                with self._lock:
                    _kill(process)
                    self._running.remove(process)
        if status not in (0, 1) or not result.exists():  # 1 with a report is a mismatch, and without one a traceback
            raise StageError(_explain(status, log))

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for process in self._running:
                _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With whatever it started, such as a browser."""
    if process.poll() is None:
        with suppress(OSError):
            if sys.platform == "win32":
                subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
            else:
                os.killpg(process.pid, signal.SIGKILL)
        with suppress(OSError):
            process.kill()
        with suppress(subprocess.TimeoutExpired):  # one that is stuck inside a driver cannot be ended
            process.wait(10)


def _explain(status: int, log: Path) -> str:
    output = log.read_text("utf-8", "replace").strip()
    if status in (2, 3) and (found := re.search(r"^[Ee]rror: (.*)", output, re.MULTILINE | re.DOTALL)):
        return found[1].strip()
    if status < 0:
        cause = f"signal {-status} ({signal.strsignal(-status)})"
    else:  # Windows reports a crash as a code that is known in hexadecimal
        cause = f"exit status {status:#x}" if status > 255 else f"exit status {status}"
    return f"it crashed with {cause}" + (f": {output.splitlines()[-1][:300]}; see {log}" if output else "")
