"""What a model's outputs mean, which decides how an error in them is measured."""

import re

import numpy as np

_LEAST_WIDTH = 16


def as_logits(name: str, array: np.ndarray) -> np.ndarray | None:
    """[rows, classes], if the name says logits, or the values are probabilities or their logarithms."""
    if not 0 < array.ndim <= 3 or array.shape[-1] < 2 or not array.size:
        return None
    rows = array.reshape(-1, array.shape[-1]).astype(np.float64)
    with np.errstate(all="ignore"):
        if re.search("logit", name, re.IGNORECASE) or np.allclose(np.exp(rows).sum(1), 1, atol=1e-3):
            return rows
        if rows.min() >= 0 and np.allclose(rows.sum(1), 1, atol=1e-3):
            return np.log(np.maximum(rows, 1e-30))
    return None


def could_be_logits(name: str, array: np.ndarray) -> bool:
    """A classifier's scores, under a name that says nothing, look like an embedding that is not normalised."""
    if array.ndim != 2 or array.shape[1] < 2 or re.search("embed|hidden|feature|pool", name, re.IGNORECASE):
        return False
    return not np.allclose(np.linalg.norm(array.astype(np.float64), axis=1), 1, atol=1e-3)


def as_vectors(array: np.ndarray) -> np.ndarray:
    """Embeddings lie along the last axis. A picture, or a few numbers, count as one."""
    is_rows = 0 < array.ndim <= 3 and array.shape[-1] >= _LEAST_WIDTH
    return array.reshape(-1, array.shape[-1] if is_rows else max(array.size, 1)).astype(np.float64)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = np.maximum(logits - logits.max(1, keepdims=True), -1e30)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
