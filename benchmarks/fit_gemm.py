"""Fits the coefficients of the cost model to the output of `gemm_sweep.py`, and prints them.

Usage: python -m benchmarks.fit_gemm SWEEP.json...
"""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from gpuconv.schedule.gemm_cost import Coefficients, Problem, TileTable, predict
from gpuconv.schedule.tiles import GemmTile

Case = tuple[Problem, TileTable, np.ndarray]


def read(paths: list[str]) -> list[Case]:
    groups: dict[Problem, dict[GemmTile, float]] = {}
    for path in paths:
        for problem, tile, us in json.loads(Path(path).read_text()):
            groups.setdefault(Problem(*problem), {})[GemmTile(*tile)] = us
    return [(problem, TileTable(list(times)), np.array(list(times.values()))) for problem, times in groups.items()]


def fit(cases: list[Case]) -> Coefficients:
    start = np.log(dataclasses.astuple(Coefficients()))

    def residuals(logs: np.ndarray) -> np.ndarray:
        parts = [0.03 * (logs - start)]
        for problem, table, times in cases:
            error = np.log(np.maximum(predict(problem, table, Coefficients(*np.exp(logs))), 1e-3) / times)
            # The order of the good tiles matters more than the absolute times.
            parts.append((error - 0.6 * np.median(error)) * (times.min() / times) * (48 / len(times)) ** 0.5)
        return np.nan_to_num(np.concatenate(parts), nan=10)

    found = least_squares(residuals, start, loss="soft_l1", f_scale=0.1, max_nfev=30)
    return Coefficients(*(float(f"{value:.3g}") for value in np.exp(found.x)))


def regret(cases: list[Case], coefficients: Coefficients) -> str:
    ratios = np.array(
        [times[predict(problem, table, coefficients).argmin()] / times.min() for problem, table, times in cases]
    )
    return f"the chosen tile is {np.exp(np.log(ratios).mean()) - 1:.1%} slower than the best measured, at worst {ratios.max() - 1:.0%}"


if __name__ == "__main__":
    everything = read(sys.argv[1:])
    held_out = everything[::4]
    print("before:  ", regret(everything, Coefficients()))
    print("held out:", regret(held_out, fit([case for number, case in enumerate(everything) if number % 4])))
    fitted = fit(everything)
    print("fitted:  ", regret(everything, fitted))
    for name, value in dataclasses.asdict(fitted).items():
        print(f"    {name}: float = {value}")
