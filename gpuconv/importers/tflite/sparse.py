"""Sparse tensors: a tree with a level for each axis and each axis of a block, dense or compressed by rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from gpuconv.caps import MAX_RANK
from gpuconv.importers.tflite.options import enum_name, vector


@dataclass(frozen=True)
class Level:
    size: int  # of a dense level
    segments: np.ndarray | None = None  # where the children of each parent start in `indices`
    indices: np.ndarray | None = None


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...]  # the axis that each level walks; those past the rank are axes of the block
    blocked: tuple[int, ...]  # the tensor's axis that each axis of the block divides
    levels: list[Level]

    @property
    def size(self) -> int:
        """How many numbers describe it."""
        arrays = (part for level in self.levels for part in (level.segments, level.indices) if part is not None)
        return len(self.order) + len(self.blocked) + sum(map(len, arrays))

    def _most_parents(self) -> int:
        return max((len(level.segments) for level in self.levels if level.segments is not None), default=0)

    def densify(self, elements: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        paths = np.zeros((1, 0), np.int64)  # a row for each node at this depth
        for level in self.levels:
            if level.segments is None or level.indices is None:
                if len(paths) * level.size > max(elements.size, self._most_parents()):
                    raise ValueError("a level has more nodes than the data could fill")
                counts, steps = np.full(len(paths), level.size), np.tile(np.arange(level.size), len(paths))
            else:
                counts, steps = np.diff(level.segments), level.indices
                if counts.sum() != len(steps):
                    raise ValueError("the segments do not cover the indices")
            paths = np.column_stack([np.repeat(paths, counts, axis=0), steps])
        position = [paths[:, self.order.index(axis)] for axis in range(len(shape))]
        for number, axis in enumerate(self.blocked, len(shape)):
            depth = self.order.index(number)
            position[axis] = position[axis] * self.levels[depth].size + paths[:, depth]
        dense = np.zeros(shape, elements.dtype)
        dense.flat[np.ravel_multi_index(position, shape)] = elements.reshape(len(paths))
        return dense


def read_layout(sparsity: Any) -> Layout:
    order = vector(sparsity, "TraversalOrder")
    if len(order) > 2 * MAX_RANK:
        raise ValueError("there are more levels than axes")
    levels = [_level(sparsity.DimMetadata(n)) for n in range(len(order))]
    return Layout(order, vector(sparsity, "BlockMap"), levels)


def _level(metadata: Any) -> Level:
    if metadata.Format() == tflite.DimensionType.DENSE:
        return Level(metadata.DenseSize())
    segments = _numbers(metadata.ArraySegmentsType(), metadata.ArraySegments())
    return Level(0, segments, _numbers(metadata.ArrayIndicesType(), metadata.ArrayIndices()))


def _numbers(kind: int, place: Any) -> np.ndarray:
    table = getattr(tflite, enum_name(tflite.SparseIndexVector, kind))()
    table.Init(place.Bytes, place.Pos)
    return np.array(vector(table, "Values"), np.int64)
