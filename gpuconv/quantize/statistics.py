"""What calibration learns of a tensor, and the error that follows from it for each format."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuconv.quantize.formats import Format
from gpuconv.quantize.rounding import errors_of, factor
from gpuconv.quantize.tensors import Tensor

_DAMPING, _SHRINKAGE, _SHARED = 0.01, 0.1, 1
_SAMPLED = 1 << 14  # weights, which stand for the whole tensor
_LEAST_ROWS = 16


@dataclass(frozen=True)
class Statistics:
    """An error e in every row, in units of the row's own size, costs the model

    `flat` × eᵀe  +  `gain` × the mean of (eᵀx)² over the inputs x  +  `shared` × that over the `means`
    """

    flat: float
    gain: float = 0
    sums: np.ndarray | None = None  # of x xᵀ
    count: int = 0  # of those x
    shared: float = 0
    means: np.ndarray | None = None  # of the x in each run

    def hessian(self) -> np.ndarray | None:
        """Few inputs show correlations that are not there, and miss channels, so those are believed less."""
        if self.sums is None or not self.gain:
            return None
        hessian = np.multiply(self.sums, self.gain / self.count, dtype=np.float64)
        if self.means is not None and len(self.means) and self.shared:
            means = self.means * np.sqrt(_SHARED * self.shared / len(self.means), dtype=np.float64)
            hessian += means.T @ means
        sizes = hessian.diagonal().copy()
        doubt = _DAMPING + _SHRINKAGE * len(sizes) / self.count
        hessian[np.diag_indices(len(sizes))] += (sizes + 0.1 * np.median(sizes[sizes > 0])) * doubt + self.flat
        return hessian


def guessed(tensor: Tensor) -> Statistics:
    """With nothing measured, a tensor counts by its relative error, and for more the larger it is."""
    return Statistics(flat=float(np.prod(tensor.shape)) ** 0.5 / tensor.shape[-1])


def estimate_costs(tensor: Tensor, statistics: Statistics, formats: Sequence[Format]) -> np.ndarray:
    """From a few rows. Feedback leaves of each step's error what no later step can make up for."""
    rows = np.flatnonzero(tensor.powers)
    if not len(rows):
        return np.zeros(len(formats))
    rows = rows[:: max(len(rows) // max(_SAMPLED // tensor.shape[-1], _LEAST_ROWS), 1)]
    columns, importance = tensor.values()[rows].T, np.full(tensor.shape[-1], float(statistics.flat))
    if (hessian := statistics.hessian()) is not None:
        order = np.argsort(-hessian.diagonal().astype(np.float32), kind="stable")
        importance[order] = factor(hessian, order)[1]

    def cost(how: Format) -> float:
        if not how.block:
            return 0
        return (np.square(errors_of(columns, how), dtype=np.float64) / tensor.powers[rows]).mean(1) @ importance

    return np.array(list(map(cost, formats)))
