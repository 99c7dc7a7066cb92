"""Counts ONNX's node cases on each target: python -m benchmarks.conformance [TARGET]...

A case passes, is refused, or is on the list of exceptions and counts as not passed. Anything else is printed.
"""

import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import gpuconv
from gpuconv import backend
from gpuconv.target import TARGETS
from tests.importers.onnx import node_cases


def outcome(target: str, name: str) -> tuple[str, str]:
    if node_cases.matches(name, node_cases.EXCEPTIONS):
        return "listed", ""
    try:
        node_cases.check_case(node_cases.plain_cases()[name], partial(backend.run_model, target=target))
    except gpuconv.Error as error:
        known = node_cases.is_refused(node_cases.plain_cases()[name]) or node_cases.matches(
            name, node_cases.BEYOND_32_BITS
        )
        return "refused", "" if known else str(error)
    except Exception as error:
        return "WRONG" if isinstance(error, AssertionError) else "CRASHED", " ".join(repr(error).split())
    return "passed", ""


def main(targets: list[str]) -> int:
    cases = node_cases.plain_cases()
    names = [name for name, case in cases.items() if not any(node.domain for node in case.model.graph.node)]
    faults = 0
    for target in targets:
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
            results = list(pool.map(partial(outcome, target), names, chunksize=4))
        for name, (kind, reason) in zip(names, results):
            if reason:
                print(f"  {kind} {name}: {reason[:200]}")
        counts = Counter(kind for kind, _ in results)
        faults += counts["WRONG"] + counts["CRASHED"]
        print(f"{target}: of {len(names)},", ", ".join(f"{n} {kind}" for kind, n in counts.most_common()), flush=True)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(TARGETS)))
