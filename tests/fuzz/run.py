"""Tries one subject on a range of seeds, and prints each outcome that is neither success nor a gpuconv.Error.

Usage: python -m tests.fuzz.run SUBJECT FIRST END [FOLDER to keep the last case in]
"""

import json
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path
from random import Random

import gpuconv
from tests.fuzz.subjects import SUBJECTS

RUNAWAY_SECONDS = 20  # of CPU time, for a case that takes a tenth of one when it is whole


class Runaway(BaseException):
    pass


def _stop(*_):
    raise Runaway


def attempt(subject, seed, folder):
    action = subject(folder, Random(seed))
    signal.setitimer(signal.ITIMER_PROF, RUNAWAY_SECONDS)
    try:
        with warnings.catch_warnings(action="ignore"):
            action()
    except gpuconv.Error:
        return "refused"
    except (Exception, Runaway) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/gpuconv/" in frame.filename]
        places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}:{frame.name}" for frame in frames[-7:])
        print(f"seed {seed}: {repr(error)[:120]} in {places}", flush=True)
        return "failed"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "accepted"


if __name__ == "__main__":
    signal.signal(signal.SIGPROF, _stop)
    name, first, end, *kept = sys.argv[1:]
    outcomes = Counter()
    for seed in range(int(first), int(end)):
        print(f"seed {seed}", file=sys.stderr, flush=True)  # the last one tells what aborted the process
        with tempfile.TemporaryDirectory() as folder:
            outcomes[attempt(SUBJECTS[name], seed, Path(*kept or [folder]))] += 1
    print(json.dumps(outcomes))
