"""TF.js in Node, as the reference. It is installed into the test cache at first use."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.corpus import CACHE

HERE = Path(__file__).parent


class Results(dict):
    """Each job's outputs. A job that TF.js could not run fails only the test that asks for it."""

    def __getitem__(self, name):
        result = super().__getitem__(name)
        assert not isinstance(result, str), f"TF.js failed: {result}"
        return [np.frombuffer(base64.b64decode(t["data"]), t["dtype"]).reshape(t["shape"]) for t in result]


def run_jobs(jobs):
    """Node takes seconds to start, so give it many jobs at once. reference.js says what a job is."""
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "jobs.json"), Path(folder, "results.json")
        given.write_text(json.dumps(jobs, default=_encode))
        environment = {**os.environ, "NODE_PATH": str(_installed() / "node_modules")}
        done = subprocess.run(["node", HERE / "reference.js", given, results], env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return Results(json.loads(results.read_text()))


def _encode(item):
    if isinstance(item, Path):
        return str(item)
    return {"dtype": item.dtype.name, "shape": item.shape, "data": base64.b64encode(item.tobytes()).decode()}


def _installed():
    home = CACHE / f"tfjs-{hashlib.sha256((HERE / 'package.json').read_bytes()).hexdigest()[:8]}"
    if not home.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=CACHE))
        shutil.copy(HERE / "package.json", partial)
        command = ["npm", "install", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(command, cwd=partial, check=True, capture_output=True)
        try:
            partial.rename(home)
        except OSError:  # another test process got there first
            shutil.rmtree(partial)
    return home
