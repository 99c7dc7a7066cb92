"""Compares seeded random graphs with onnxruntime. Prints each failure and a count, and exits with 1 if any failed."""

import argparse
import itertools
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from gpuconv.target import TARGETS
from tests.differential.worker import Worker

STALL = 30  # seconds of processor time


def seed_range(text):
    first, _, last = text.partition("..")
    return range(int(first), int(last or first) + 1)


def main():
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    parser.add_argument("--seeds", type=seed_range, required=True, metavar="A..B", help="both ends are included")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--targets", nargs="+", choices=[*TARGETS, "interpreter"], default=TARGETS)
    parser.add_argument("--adapter", help="for WebGPU and WebGL; chromium runs WASM too")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one seed on one target")
    parser.add_argument(
        "--strained",
        action="store_true",
        help="always free sizes and small limits, which may be refused; the seeds take the targets in turn",
    )
    options = parser.parse_args()
    refused = []
    seeds, finished, failures, seconds = iter(options.seeds), itertools.count(1), [], []

    def work(_):
        worker = Worker(options.adapter, options.timeout, options.strained)
        for seed in seeds:
            for target in [options.targets[seed % len(options.targets)]] if options.strained else options.targets:
                problem, spent = worker.check(seed, target)
                seconds.append((spent, seed))
                if problem and options.strained and problem.startswith("LimitError"):
                    refused.append(seed)
                elif problem := problem or f"converting took {spent:.0f} s" * (spent > STALL):
                    failures.append((seed, target))
                    print(f"seed {seed} on {target}: {problem}", flush=True)
            if (count := next(finished)) % 250 == 0:
                print(
                    f"{count} seeds done, {len(failures)} failures, {len(refused)} refused", file=sys.stderr, flush=True
                )
        worker.stop()

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(work, range(options.jobs)))
    failed, counts = sorted({seed for seed, _ in failures}), Counter(target for _, target in failures)
    each = ", ".join(f"{counts[target]} on {target}" for target in options.targets)
    print(f"{len(failed)} of {len(options.seeds)} seeds failed ({each}), and {len(refused)} were refused")
    mean, (most, seed) = sum(spent for spent, _ in seconds) / len(seconds), max(seconds)
    print(f"converting took {mean:.2f} CPU-s on average, and at most {most:.1f}, for seed {seed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
