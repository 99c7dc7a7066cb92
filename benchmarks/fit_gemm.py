"""Fits the cost model to the output of `gemm_sweep.py`, and rewrites `gpuconv/schedule/tiling/gemm_fit.json`.

Usage: python -m benchmarks.fit_gemm SWEEP.json...
"""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares, minimize

from gpuconv.schedule.tiling.gemm_cost import (
    FIT_FILE,
    Coefficients,
    Fit,
    Problem,
    TileTable,
    features,
    fitted,
    modelled,
    predict,
)
from gpuconv.schedule.tiling.tiles import GemmTile

Case = tuple[Problem, TileTable, np.ndarray]
RELATIVE = 0.7  # the order of a shape's good tiles matters more than their absolute times
HIDDEN, DECAY = 32, 0.7


def read(paths: list[str]) -> list[Case]:
    groups: dict[Problem, dict[GemmTile, float]] = {}
    for path in paths:
        for problem, tile, us in json.loads(Path(path).read_text()):
            groups.setdefault(Problem(*problem), {})[GemmTile(*tile)] = us
    return [(problem, TileTable(list(times)), np.array(list(times.values()))) for problem, times in groups.items()]


def weighed(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    return (values - RELATIVE * values.mean()) * times.min() / times


def fit(cases: list[Case]) -> Fit:
    start = np.log(dataclasses.astuple(fitted().coefficients))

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

    return Fit(coefficients, *correction(cases, coefficients))


def correction(cases: list[Case], coefficients: Coefficients) -> tuple[np.ndarray, np.ndarray]:
    """The network's two layers, for the least absolute error in the logarithm of the time."""
    plains = [modelled(problem, table, coefficients) for problem, table, _ in cases]
    x = np.vstack([features(problem, table, plain) for (problem, table, _), plain in zip(cases, plains)])
    wanted = np.concatenate([np.log(times / plain) for (_, _, times), plain in zip(cases, plains)])
    weight = np.concatenate([times.min() / times for _, _, times in cases])
    shape = np.repeat(np.arange(len(cases)), [len(plain) for plain in plains])

    def relative(values: np.ndarray) -> np.ndarray:
        return values - RELATIVE * (np.bincount(shape, values) / np.bincount(shape))[shape]

    def layers(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return flat[:-HIDDEN].reshape(-1, HIDDEN), flat[-HIDDEN:]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        hidden, output = layers(flat)
        active = np.tanh(x @ hidden)
        errors = relative(active @ output - wanted) * weight
        sizes = np.hypot(errors, 0.05)
        slope = relative(errors / sizes * weight)
        gradient = np.append(x.T @ (slope[:, None] * output * (1 - active**2)), active.T @ slope)
        return sizes.sum() + DECAY * flat @ flat, gradient + 2 * DECAY * flat

    start = np.random.default_rng(0).normal(0, 0.15, (x.shape[1] + 1) * HIDDEN)
    return layers(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 500}).x.round(3))


def regret(cases: list[Case], model: Fit) -> str:
    ratios = np.array(
        [times[predict(problem, table, fit=model).argmin()] / times.min() for problem, table, times in cases]
    )
    mean = np.exp(np.log(ratios).mean())
    return f"the chosen tile is {mean - 1:.1%} slower than the best measured, and at worst {ratios.max() - 1:.0%}"


if __name__ == "__main__":
    everything = read(sys.argv[1:])
    print("on held-out shapes,", regret(everything[::4], fit([case for n, case in enumerate(everything) if n % 4])))
    model = fit(everything)
    print(f"on all {len(everything)} shapes,", regret(everything, model))
    rows = ",\n  ".join(map(json.dumps, model.hidden.tolist()))
    FIT_FILE.write_text(
        f'{{"coefficients": {json.dumps(dataclasses.asdict(model.coefficients), indent=1)},\n'
        f' "hidden": [\n  {rows}],\n "output": {json.dumps(model.output.tolist())}}}\n'
    )
