"""Compares seeded random graphs with onnxruntime. Prints each failure and a count, and exits with 1 if any failed."""

import argparse
import itertools
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from gpuconv.target import TARGETS
from tests.differential.worker import Worker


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
    options = parser.parse_args()
    seeds, finished, failures, seconds = iter(options.seeds), itertools.count(1), [], []

    def work(_):
        worker = Worker(options.adapter, options.timeout)
        for seed in seeds:
            for target in options.targets:
                problem, spent = worker.check(seed, target)
                seconds.append(spent)
                if problem:
                    failures.append((seed, target))
                    print(f"seed {seed} on {target}: {problem}", flush=True)
            if (count := next(finished)) % 250 == 0:
                print(f"{count} seeds done, {len(failures)} failures", file=sys.stderr, flush=True)
        worker.stop()

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(work, range(options.jobs)))
    failed, counts = sorted({seed for seed, _ in failures}), Counter(target for _, target in failures)
    each = ", ".join(f"{counts[target]} on {target}" for target in options.targets)
    average = sum(seconds) / len(options.seeds)
    print(f"{len(failed)} of {len(options.seeds)} seeds failed ({each}); {average:.2f} CPU-s a seed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
