"""Usage: python -m benchmarks.browser [GROUP|NAME...] [--builds fp32,fp16]. Run `npm install` first.

The groups are main, others, mediapipe, decoders and kernels. The first two need torchvision and transformers.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

from benchmarks import llama
from benchmarks.browser import decoders, kernels, networks
from benchmarks.browser.launch import Failed, call, gather_peers


def group(name: str) -> list[str]:
    if name in ("main", "others"):
        from benchmarks import workloads

        return list(workloads.MAIN if name == "main" else workloads.OTHERS)
    groups = {"mediapipe": networks.MEDIAPIPE, "decoders": [*llama.SHAPES][:-1], "kernels": kernels.NAMES}
    return list(groups.get(name, [name]))


def suite_of(name: str) -> ModuleType:
    return decoders if name in llama.SHAPES else kernels if name in kernels.NAMES else networks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["main", "others", "mediapipe", "decoders", "kernels"])
    parser.add_argument("--builds", default="fp32,fp16", help=f"for the main group: {', '.join(networks.BUILDS)}")
    parser.add_argument("--folder", type=Path, help="keep the models and bundles here, and use those that are there")
    parser.add_argument("--prepare", action="store_true", help="only fill that folder")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    groups = {title: group(title) for title in options.names}
    builds = {
        name: options.builds.split(",")
        if title not in ("others", "mediapipe") and suite_of(name) is networks
        else ["fp32"]
        for title, names in groups.items()
        for name in names
    }
    gather_peers()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        prepare(folder, builds)
        if options.prepare:
            return
        print(call(folder, "/pages/measure.js", "describe"))
        results, faults = {}, []
        for name, suite in zip(builds, map(suite_of, builds)):
            try:
                suite.show(name, results.setdefault(name, suite.measure(name, folder / name, builds[name])))
                faults += suite.faults(name, results[name])
            except Failed as failure:
                print(faults.append(f"{name} failed: {failure}") or faults[-1], flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    for title in {"main", "others", "mediapipe"}.intersection(groups):
        networks.show_means(title, [results[name] for name in groups[title] if name in results])
    sys.exit("\n".join(faults) or None)


def prepare(folder: Path, builds: dict[str, list[str]]) -> None:
    """All of it before any timing, so that the CPU is idle then."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:

        def fill(name: str) -> None:
            suite, site = suite_of(name), folder / name
            if not (site / "ready").exists():
                site.mkdir(parents=True, exist_ok=True)
                pool.submit(suite.export, name, site).result()
                jobs = [pool.submit(suite.convert, site, b) for b in builds[name] + ["peer"] * ("fp16" in builds[name])]
                for job in jobs + ([pool.submit(decoders.reference, name, site)] if suite is decoders else []):
                    job.result()
                (site / "ready").touch()

        with ThreadPoolExecutor(len(builds)) as waiting:
            list(waiting.map(fill, sorted(builds, key=lambda name: suite_of(name) is networks)))


if __name__ == "__main__":
    main()
