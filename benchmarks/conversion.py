"""The time and the peak memory of `gpuconv convert`, in a process of its own.

Usage: python -m benchmarks.conversion MODEL [OPTION...]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "gpuconv", "convert", *sys.argv[1:], "-o", folder], check=True)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{Path(sys.argv[1]).stat().st_size / 1e6:.0f} MB model: {seconds:.1f} s, peak memory {peak / 1e6:.0f} MB")
