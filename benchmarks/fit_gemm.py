"""Fits the cost model to the output of `gemm_sweep.py`, and rewrites `gpuconv/schedule/gemm_fit.json`.

Usage: python -m benchmarks.fit_gemm SWEEP.json...
"""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from gpuconv.schedule.gemm_cost import FIT_FILE, Coefficients, Problem, TileTable, features, fitted, modelled, predict
from gpuconv.schedule.tiles import GemmTile

Case = tuple[Problem, TileTable, np.ndarray]
Fit = tuple[Coefficients, np.ndarray]
RELATIVE = 0.7  # the order of a shape's good tiles matters more than their absolute times
RIDGE = 10


def read(paths: list[str]) -> list[Case]:
    groups: dict[Problem, dict[GemmTile, float]] = {}
    for path in paths:
        for problem, tile, us in json.loads(Path(path).read_text()):
            groups.setdefault(Problem(*problem), {})[GemmTile(*tile)] = us
    return [(problem, TileTable(list(times)), np.array(list(times.values()))) for problem, times in groups.items()]


def weighed(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    return ((values - RELATIVE * values.mean(axis=0)).T * times.min() / times).T


def fit(cases: list[Case]) -> Fit:
    start = np.log(dataclasses.astuple(fitted()[0]))

    def errors(coefficients: Coefficients) -> np.ndarray:
        parts = [
            weighed(np.log(times / np.maximum(modelled(p, table, coefficients), 1e-3)), times)
            for p, table, times in cases
        ]
        return np.nan_to_num(np.concatenate(parts), nan=10)

    def residuals(logs: np.ndarray) -> np.ndarray:
        return np.concatenate([0.1 * (logs - start), errors(Coefficients(*np.exp(logs)))])

    found = least_squares(residuals, start, loss="soft_l1", f_scale=0.1, max_nfev=10)
    coefficients = Coefficients(*(float(f"{value:.3g}") for value in np.exp(found.x)))

    traits = [features(problem, table) for problem, table, _ in cases]
    i, j = np.triu_indices(traits[0].shape[1])
    pairs = np.vstack([weighed(rows[:, i] * rows[:, j], times) for rows, (_, _, times) in zip(traits, cases)])
    correction = np.zeros((traits[0].shape[1],) * 2)
    correction[i, j] = np.linalg.solve(pairs.T @ pairs + RIDGE * np.eye(len(i)), pairs.T @ errors(coefficients))
    return coefficients, correction.round(4)


def regret(cases: list[Case], model: Fit) -> str:
    ratios = np.array([times[predict(problem, table, model).argmin()] / times.min() for problem, table, times in cases])
    mean = np.exp(np.log(ratios).mean())
    return f"the chosen tile is {mean - 1:.1%} slower than the best measured, and at worst {ratios.max() - 1:.0%}"


if __name__ == "__main__":
    everything = read(sys.argv[1:])
    print("on held-out shapes,", regret(everything[::4], fit([case for n, case in enumerate(everything) if n % 4])))
    model = fit(everything)
    print(f"on all {len(everything)} shapes,", regret(everything, model))
    rows = ",\n  ".join(map(json.dumps, model[1].tolist()))
    FIT_FILE.write_text(
        f'{{"coefficients": {json.dumps(dataclasses.asdict(model[0]), indent=1)},\n "correction": [\n  {rows}]}}\n'
    )
