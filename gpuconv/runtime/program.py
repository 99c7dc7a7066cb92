"""What every target's runtime does alike: sizes, guards, and moving inputs and outputs piece by piece."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Piece, Plan, Pool, evaluate
from gpuconv.errors import InputError

_SIZES_KEPT = 64
_COPY_PART_BYTES = 1 << 21
_COPY_THREADS = min(os.cpu_count() or 1, 8)


@dataclass(frozen=True)
class Box:
    """A piece at one set of sizes: its view, its shape, and where it lies in the whole tensor."""

    view: int
    shape: tuple[int, ...]
    where: tuple[Any, ...]


@dataclass(frozen=True)
class Route:
    """What stays on the device in a run. Inputs and outputs go by their numbers."""

    kept: frozenset[int] = frozenset()  # outputs that are not read back
    carried: tuple[tuple[int, int], ...] = ()  # (input, output): filled from the last run's output


@dataclass(frozen=True)
class Sized:
    """The plan at one set of sizes."""

    values: list[int]  # of the symbols
    inputs: list[list[Box]]
    outputs: list[list[Box]]
    output_shapes: list[tuple[int, ...]]
    grids: list[list[int]]
    route: Route
    commands: Any = None  # whatever the target prepares


class Program(ABC):
    """A plan, loaded onto a device."""

    timer = "the wall clock"
    takes_routes = False

    def __init__(self, bundle: Bundle, plan: Plan) -> None:
        self.manifest, self.plan = bundle.manifest, plan
        self.seconds: dict[str, float] = {}  # how long loading took, by stage
        self._sized: dict[tuple[tuple[int, ...], Route], Sized] = {}

    @abstractmethod
    def host_memory(self, view: int, *, upload: bool) -> np.ndarray:
        """The bytes from which a view is filled, or into which it was read, starting at the view."""

    @abstractmethod
    def execute(self, sized: Sized, *, upload: bool = True, compute: bool = True, download: bool = True) -> None: ...

    @abstractmethod
    def time_kernels(self, sizes: Mapping[str, int]) -> list[float]:
        """Milliseconds for each step, on the inputs of the last run."""

    @abstractmethod
    def close(self) -> None: ...

    def prepare(self, sized: Sized) -> Sized:
        """Add the target's commands."""
        return sized

    def clear_status(self) -> None:  # noqa: B027
        """Forget a fault, on a target whose kernels only ever raise the status word."""

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = time.perf_counter() - start

    def sized(self, sizes: Mapping[str, int], route: Route | None = None) -> Sized:
        key = tuple(sizes[symbol.name] for symbol in self.manifest.symbols), route or Route()
        if key not in self._sized:
            check_guards(self.plan, sizes)
            if len(self._sized) >= _SIZES_KEPT:
                del self._sized[next(iter(self._sized))]
            inputs, outputs = (
                [[_box(piece, sizes) for piece in pieces] for pieces in side]
                for side in (self.plan.io.inputs, self.plan.io.outputs)
            )
            shapes = [tuple(evaluate(dim, sizes) for dim in tensor.shape) for tensor in self.manifest.outputs]
            grids = [[evaluate(side, sizes) for side in step.grid] for step in self.plan.steps]
            self._sized[key] = self.prepare(Sized(list(key[0]), inputs, outputs, shapes, grids, key[1]))
        return self._sized[key]

    def run(
        self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int], route: Route | None = None
    ) -> dict[str, np.ndarray]:
        """An output that the route keeps comes back as a stand-in of its shape."""
        sized = self.sized(sizes, route)
        self._write_inputs(arrays, sized)
        self.execute(sized)
        return self._read_outputs(sized)

    def time_run(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> float:
        """Milliseconds for one run, host to host."""
        start = time.perf_counter()
        self.run(arrays, sizes)
        return (time.perf_counter() - start) * 1e3

    def time_steady(self, sizes: Mapping[str, int]) -> float:
        """Milliseconds for all the steps, without transfers."""
        return min(sum(self.time_kernels(sizes)) for _ in range(3))

    def time_transfers(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> tuple[float, float]:
        """Milliseconds to copy the inputs in, and to read the outputs back, each as a trip of its own."""
        sized = self.sized(sizes)
        start = time.perf_counter()
        self._write_inputs(arrays, sized)
        self.execute(sized, compute=False, download=False)
        middle = time.perf_counter()
        self.execute(sized, upload=False, compute=False)
        self._read_outputs(sized)
        return (middle - start) * 1e3, (time.perf_counter() - middle) * 1e3

    def _array(self, view: int, dtype: str, shape: tuple[int, ...], *, upload: bool) -> np.ndarray:
        return np.ndarray(shape, dtype, self.host_memory(view, upload=upload))

    def _write_inputs(self, arrays: Sequence[np.ndarray], sized: Sized) -> None:
        carried = dict(sized.route.carried)
        for number, (tensor, boxes, array) in enumerate(zip(self.manifest.inputs, sized.inputs, arrays)):
            for box in () if number in carried else boxes:
                copy_array(self._array(box.view, tensor.storage, box.shape, upload=True), array[box.where])
        if self.plan.io.sizes is not None:
            self._array(self.plan.io.sizes, "uint32", (len(sized.values),), upload=True)[:] = sized.values

    def _read_outputs(self, sized: Sized) -> dict[str, np.ndarray]:
        word = self.plan.io.status
        if word is not None and (status := int(self._array(word, "uint32", (), upload=False))):
            self.clear_status()
            raise InputError(self.plan.messages[2**32 - 1 - status])
        outputs = {}
        for number, (tensor, boxes, shape) in enumerate(zip(self.manifest.outputs, sized.outputs, sized.output_shapes)):
            if number in sized.route.kept:
                outputs[tensor.name] = np.ndarray(shape, tensor.dtype, bytes(8), strides=[0] * len(shape))
                continue
            array = outputs[tensor.name] = np.empty(shape, tensor.dtype)
            for box in boxes:
                with np.errstate(over="ignore"):
                    copy_array(array[box.where], self._array(box.view, tensor.storage, box.shape, upload=False))
        return outputs


def check_guards(plan: Plan, sizes: Mapping[str, int]) -> None:
    for guard in plan.guards:
        if evaluate(guard.zero, sizes):
            given = ", ".join(f"{name}={size}" for name, size in sizes.items())
            raise InputError(f"the model cannot run with {given}: {guard.message}")


def copy_array(destination: np.ndarray, source: np.ndarray) -> None:
    """One core fills mapped memory at a fraction of the bus's speed, so several share a large copy."""
    parts = min(destination.nbytes // _COPY_PART_BYTES, _COPY_THREADS)
    if parts < 2 or not source.flags.c_contiguous or not destination.flags.c_contiguous:
        np.copyto(destination, source, casting="unsafe")
        return
    pieces = (np.array_split(array.reshape(-1), parts) for array in (destination, source))
    list(_copiers().map(partial(np.copyto, casting="unsafe"), *pieces))


@cache
def _copiers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COPY_THREADS, "gpuconv-copy")


def weights_of(pool: Pool, bundle: Bundle) -> np.ndarray:
    """The bytes of a pool of weights."""
    assert pool.blob is not None
    data = np.frombuffer(bundle.blobs[pool.blob], np.uint8)
    return data.view(np.float16).astype(np.float32).view(np.uint8) if pool.widen else data


def _box(piece: Piece, sizes: Mapping[str, int]) -> Box:
    shape = tuple(evaluate(dim, sizes) for dim in piece.shape)
    return Box(piece.view, shape, (*(slice(start, start + size) for start, size in zip(piece.start, shape)), ...))
