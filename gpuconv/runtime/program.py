"""What every target's runtime does alike: sizes, guards, and moving inputs and outputs piece by piece."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Manifest, Piece, Plan, Pool, evaluate
from gpuconv.errors import InputError
from gpuconv.runtime.control import Leg, Replay, fault
from gpuconv.runtime.copying import copy_arrays
from gpuconv.runtime.fitting import Fitting, Sizes
from gpuconv.runtime.process import uninterrupted

_SIZES_KEPT = 64


@dataclass(frozen=True)
class Box:
    """A piece at one set of sizes: its view, its shape, and where it lies in the whole tensor."""

    view: int
    shape: tuple[int, ...]
    where: tuple[Any, ...]


@dataclass(frozen=True)
class Sized:
    """A leg of the plan at one set of sizes. Inputs and outputs that the leg does not move have no boxes."""

    sizes: dict[str, int]  # of every symbol, in the manifest's order
    inputs: list[list[Box]]
    outputs: list[list[Box]]
    output_shapes: list[tuple[int, ...]]
    words: list[Box]  # what else comes back: the status, and what statements read
    steps: range
    grids: list[list[int]]
    commands: Any = None  # whatever the target prepares

    @cached_property
    def sent(self) -> int:
        """The bytes of the inputs."""
        return sum(4 * math.prod(box.shape) for boxes in self.inputs for box in boxes)

    @cached_property
    def received(self) -> int:
        return sum(4 * math.prod(box.shape) for boxes in self.outputs for box in boxes)


class Store:
    """What the plans of one session share: the weights and the state. `version` rises when any of that moves."""

    def __init__(self) -> None:
        self.version = 0
        self.seconds: dict[str, float] = {}  # how long loading took, by stage

    def upload(self, plan: Plan) -> None:
        """Bring the weights of a plan onto the device, unless they are there."""

    def close(self) -> None:
        """After the programs have been closed."""

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - start


class Program(ABC):
    """A plan, loaded onto a device. `plan` is closed up to the sizes that have been run."""

    timer = "the wall clock"

    def __init__(self, bundle: Bundle, plan: Plan, store: Store) -> None:
        self.manifest, self.plan, self.seconds, self._store = bundle.manifest, plan, store.seconds, store
        self.whole = Leg(range(len(plan.steps)))
        self.last_sizes: Mapping[str, int] = {}  # as the last run left them
        self._states = {state.input: state for state in self.manifest.state}
        self._fitting, self._version = Fitting(plan), -1
        self._grids = Sizes([side for step in plan.steps for side in step.grid])
        self._sized: dict[tuple[tuple[int, ...], Leg], Sized] = {}
        self._visits: dict[range, tuple[Sized, int]] = {}  # the last run's legs, and how often it made each

    @abstractmethod
    def allocate(self) -> None:
        """Give the pools of `plan` their memory, in place of any that they had. State keeps what it holds."""

    @abstractmethod
    def host_memory(self, view: int, *, upload: bool) -> np.ndarray:
        """The bytes from which a view is filled, or into which it was read, starting at the view."""

    @abstractmethod
    def execute(self, sized: Sized, *, upload: bool = True, compute: bool = True, download: bool = True) -> None: ...

    @abstractmethod
    def fill(self, view: int, data: np.ndarray) -> None:
        """Write bytes to a view at once. On WebGL, it must have its pool to itself."""

    @abstractmethod
    def time_steps(self, sized: Sized) -> list[float]: ...

    @abstractmethod
    def close(self) -> None: ...

    def prepare(self, sized: Sized) -> Sized:
        """Add the target's commands."""
        return sized

    def clear_status(self) -> None:
        """Forget a fault. Kernels only ever raise the status word, except on WebGL, where each run computes it."""
        if self.plan.io.status is not None and self.plan.target != "webgl":
            self.fill(self.plan.io.status, np.zeros(4, np.uint8))

    def fit(self, sizes: Mapping[str, int]) -> None:
        """Make room for a run."""
        if self._fitting.grown({s.name: sizes.get(s.name, s.min) for s in self.manifest.symbols}) or self._is_stale:
            with uninterrupted:
                self._sized, self._version, self.plan = {}, -1, self._fitting.plan()
                self.allocate()
                self._version = self._store.version

    @property
    def _is_stale(self) -> bool:
        return self._version != self._store.version

    def sized(self, sizes: Mapping[str, int], leg: Leg | None = None) -> Sized:
        key = tuple([sizes.get(symbol.name, symbol.min) for symbol in self.manifest.symbols]), leg or self.whole
        if self._is_stale or not (found := self._sized.get(key)):
            sizes, leg, io = {s.name: size for s, size in zip(self.manifest.symbols, key[0])}, key[1], self.plan.io
            check_guards(self.manifest, self.plan, sizes)
            self.fit(sizes)
            if len(self._sized) >= _SIZES_KEPT:
                del self._sized[next(iter(self._sized))]
            inputs = [
                [_box(piece, sizes) for piece in pieces if leg.inputs and tensor.name not in self._states]
                for tensor, pieces in zip(self.manifest.inputs, io.inputs)
            ]
            outputs = [[_box(piece, sizes) for piece in pieces if leg.outputs] for pieces in io.outputs]
            shapes = [tuple(evaluate(dim, sizes) for dim in tensor.shape) for tensor in self.manifest.outputs]
            # On WebGL the status is an output, which only the last steps write.
            status = [io.status] if io.status is not None and (leg.outputs or self.plan.target != "webgl") else []
            words = [Box(view, (), ()) for view in (*status, *leg.words)]
            sides = iter(self._grids.at(sizes))
            grids = [list(islice(sides, len(step.grid))) for step in self.plan.steps][leg.steps.start : leg.steps.stop]
            found = self._sized[key] = self.prepare(Sized(sizes, inputs, outputs, shapes, words, leg.steps, grids))
        return found

    def run(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
        sized = self.sized(*self.replay(arrays, sizes))
        self._travel(arrays, sized)
        return self._read_outputs(sized)

    def replay(self, arrays: Sequence[np.ndarray] | None, sizes: Mapping[str, int]) -> tuple[Mapping[str, int], Leg]:
        """Make every trip but the last, and give that. Without arrays, the inputs are on the device already."""
        self._visits = {}
        if self.plan.control is None:
            self.last_sizes = sizes
            return sizes, self.whole

        def travel(leg: Leg, sizes: Mapping[str, int]) -> list[int]:
            self._travel(arrays or (), self.sized(sizes, leg if arrays else leg._replace(inputs=False)))
            return list(map(self._word, leg.words))

        check_guards(self.manifest, self.plan, sizes)
        replay = Replay(self.manifest, self.plan, sizes, travel)
        leg, self.last_sizes = replay.run(), replay.sizes
        return replay.sizes, leg

    def _travel(self, arrays: Sequence[np.ndarray], sized: Sized) -> None:
        with uninterrupted:
            self._write_inputs(arrays, sized)
            self.execute(sized)
            self._visits[sized.steps] = sized, self._visits.get(sized.steps, (sized, 0))[1] + 1
            view = self.plan.io.status
            if sized.words and sized.words[0].view == view and (status := self._word(view)):
                self.clear_status()
                raise fault(self.plan, status)

    def write_state(self, number: int, array: np.ndarray) -> None:
        """Only as many rows as it has, of those that are stored."""
        tensor = self.manifest.inputs[number]
        state = self._states[tensor.name]
        array = array.transpose(state.order)
        for piece in self.plan.io.inputs[number] if array.size else ():
            box, view = _box(piece, {}), self.plan.views[piece.view]
            part = array[box.where]
            rows = np.zeros(
                (*part.shape[:1], *box.shape[1:]), "float16" if self.plan.pools[view.pool].half else tensor.storage
            )
            with np.errstate(over="ignore"):
                rows[tuple(map(slice, part.shape))] = part
            if rows.size:
                self.fill(box.view, rows.ravel().view(np.uint8))

    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        return {s.input: tuple(evaluate(dim, self.last_sizes) for dim in s.shape) for s in self.manifest.state}

    def time_run(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> float:
        """Milliseconds for one run, host to host."""
        start = time.perf_counter()
        self.run(arrays, sizes)
        return (time.perf_counter() - start) * 1e3

    def legs(self, sizes: Mapping[str, int]) -> list[tuple[Sized, int]]:
        """The trips of a run, each with how often it is made. Where the data decides that, the last run's."""
        return [(self.sized(sizes), 1)] if self.plan.control is None else list(self._visits.values())

    def time_kernels(self, sizes: Mapping[str, int]) -> list[float]:
        """Milliseconds that a run spends in each step."""
        times = [0.0] * len(self.plan.steps)
        for sized, count in self.legs(sizes):
            for step, ms in zip(sized.steps, self.time_steps(sized)):
                times[step] += ms * count
        self.clear_status()  # steps that ran out of turn may have raised it
        return times

    def time_steady(self, sizes: Mapping[str, int]) -> float:
        """Milliseconds for all the steps, without transfers."""
        return min(sum(self.time_kernels(sizes)) for _ in range(3))

    def time_transfers(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> tuple[float, float]:
        """Milliseconds to copy the inputs in, and to read the outputs back, each as a trip of its own."""
        sized = self.sized({**self.last_sizes, **sizes})
        start = time.perf_counter()
        with uninterrupted:
            self._write_inputs(arrays, sized)
            self.execute(sized, compute=False, download=False)
            middle = time.perf_counter()
            self.execute(sized, upload=False, compute=False)
        self._read_outputs(sized)
        return (middle - start) * 1e3, (time.perf_counter() - middle) * 1e3

    def _array(self, view: int, dtype: str, shape: tuple[int, ...], *, upload: bool) -> np.ndarray:
        return np.ndarray(shape, dtype, self.host_memory(view, upload=upload))

    def _word(self, view: int) -> int:
        return int(self._array(view, "int32", (), upload=False))

    def _write_inputs(self, arrays: Sequence[np.ndarray], sized: Sized) -> None:
        copy_arrays(
            [
                (self._array(box.view, tensor.storage, box.shape, upload=True), array[box.where])
                for tensor, boxes, array in zip(self.manifest.inputs, sized.inputs, arrays)
                for box in boxes
            ]
        )
        if self.plan.io.sizes is not None:
            self._array(self.plan.io.sizes, "uint32", (len(sized.sizes),), upload=True)[:] = [*sized.sizes.values()]

    def _read_outputs(self, sized: Sized) -> dict[str, np.ndarray]:
        outputs, pairs = {}, []
        for tensor, boxes, shape in zip(self.manifest.outputs, sized.outputs, sized.output_shapes):
            array = outputs[tensor.name] = np.empty(shape, tensor.dtype)
            for box in boxes:
                pairs.append((array[box.where], self._array(box.view, tensor.storage, box.shape, upload=False)))
        copy_arrays(pairs)
        return outputs


def check_guards(manifest: Manifest, plan: Plan, sizes: Mapping[str, int]) -> None:
    for guard in plan.guards:
        if evaluate(guard.zero, sizes):
            given = ", ".join(f"{s.name}={sizes[s.name]}" for s in manifest.symbols if not s.inner)
            raise InputError(f"the model cannot run with {given}: {guard.message}")


def weights_of(pool: Pool, bundle: Bundle) -> np.ndarray:
    """The bytes of a pool of weights."""
    assert pool.blob is not None
    data = np.frombuffer(bundle.blobs[pool.blob], np.uint8)
    return data.view(np.float16).astype(np.float32).view(np.uint8) if pool.widen else data


def _box(piece: Piece, sizes: Mapping[str, int]) -> Box:
    shape = tuple(evaluate(dim, sizes) for dim in piece.shape)
    return Box(piece.view, shape, (*(slice(start, start + size) for start, size in zip(piece.start, shape)), ...))
