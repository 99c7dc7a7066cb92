"""Runs a bundle in a browser with its own JS runtime, so that what is measured is what ships."""

import hashlib
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan, evaluate
from gpuconv.errors import DeviceError, InputError
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.browser.link import Link, PageError
from gpuconv.runtime.browser.replies import as_mapping, as_shape, as_text, as_times, malformed
from gpuconv.runtime.program import Sized, Store, check_guards

_BATCH_MS, _BATCH_RUNS = 50, 200  # of the runs that one call times
_numbers = itertools.count()


class Page(Store):
    """One model in the browser, which picks its plans as the session here does."""

    def __init__(
        self, bundle: Bundle, adapter: Adapter, progress: Progress, gpu: str, features: Collection[str]
    ) -> None:
        super().__init__()
        self.link: Link = adapter.handle.link
        self.folder = f"model-{next(_numbers)}/"
        self.timed: object = None  # the inputs that the page holds
        self.kept: set[str] = set()  # the state that the page holds, which is not sent again
        progress("loading in the browser", 0, None)
        with ExitStack() as stack:
            stack.enter_context(self.link.serving({self.folder + name: data for name, data in bundle.files().items()}))
            options = {"targets": [adapter.target], "features": sorted(features), "gpu": gpu}
            times = as_times(self.link.call("open", self.folder, options), 2)
            self._serving = stack.pop_all()
        self.seconds = {"upload": times[0] / 1e3, "compile": times[1] / 1e3}

    def close(self) -> None:
        with self._serving, suppress(DeviceError):  # a page that has gone holds nothing
            self.link.call("close", self.folder)


class BrowserProgram:
    timer = "the page's clock"

    def __init__(self, bundle: Bundle, plan: Plan, page: Page, progress: Progress) -> None:
        self.manifest, self.plan, self.seconds, self._page = bundle.manifest, plan, page.seconds, page
        self.run_ms = 0.0  # of the last run, by the page's clock
        self._state: dict[str, tuple[int, ...]] = {}
        self._samples: list[float] = []

    def fit(self, sizes: Mapping[str, int]) -> None:
        """The page does."""

    def close(self) -> None:
        """The page holds everything."""

    def _call(self, name: str, *arguments: Any, items: int = 0) -> Any:
        """`items` is how many numbers or shapes the reply may list."""
        try:
            return self._page.link.call(name, self._page.folder, *arguments, limit=(1 << 16) + 1024 * items)
        except PageError as error:
            if str(error).startswith(_messages(self.plan)):
                raise InputError(str(error)) from None
            raise

    def _feed(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int], kept: Collection[str] = ()) -> None:
        check_guards(self.manifest, self.plan, sizes)
        self._page.timed, self._samples = None, []
        tensors, files = [], {}
        for tensor, array in zip(self.manifest.inputs, arrays):
            if tensor.name in kept:
                continue
            dtype = _in_page(tensor.dtype)
            kind = f"{'Big' * (dtype.itemsize == 8 and dtype.kind != 'f')}{dtype.name.capitalize()}Array"
            data = np.asarray(array, dtype).tobytes()
            files[name := f"input-{hashlib.sha256(data).hexdigest()}"] = data
            tensors.append([tensor.name, kind, list(array.shape), name])
        with self._page.link.turn, self._page.link.serving(files):
            self._call("feed", self.manifest.entry, tensors)

    def run(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
        state = {state.input: state for state in self.manifest.state}
        self._feed(arrays, sizes, {name for name in state if state[name].unread or name in self._page.kept})
        self._page.kept |= set(state)
        with self._page.link.turn:  # no other session's run may come between a run and its outputs
            reply = as_mapping(self._call("run", items=len(self.manifest.outputs) + 4096 * bool(state)), "result")
            shapes = self._shapes(reply.get("shapes"), sizes)
            types = [_in_page(tensor.dtype) for tensor in self.manifest.outputs]
            lengths = [math.prod(shape) * dtype.itemsize for shape, dtype in zip(shapes, types)]
            data = self._page.link.call_for_bytes("outputs", limit=sum(lengths))
        if len(data) != sum(lengths):
            raise malformed("outputs")
        [self.run_ms], held = as_times([reply.get("ms")], 1), as_mapping(reply.get("state"), "state")
        self._state = {name: as_shape(held.get(name), each.room) for name, each in state.items()}
        starts = itertools.accumulate(lengths, initial=0)
        return {
            tensor.name: np.ndarray(shape, dtype, data, start).astype(tensor.dtype)
            for tensor, shape, dtype, start in zip(self.manifest.outputs, shapes, types, starts)
        }

    def _shapes(self, given: Any, sizes: Mapping[str, int]) -> list[tuple[int, ...]]:
        """The page has a say only where the data decides a size, and then only within the plan's room."""
        outputs = self.manifest.outputs
        if not any(symbol.inner for symbol in self.manifest.symbols):
            return [tuple(evaluate(dim, sizes) for dim in tensor.shape) for tensor in outputs]
        if not isinstance(given, list) or len(given) != len(outputs):
            raise malformed("shapes")
        shapes = [as_shape(shape, [2**31] * len(tensor.shape)) for shape, tensor in zip(given, outputs)]
        for shape, pieces in zip(shapes, self.plan.io.outputs):
            room = sum(self.plan.views[piece.view].bytes for piece in pieces) // 4
            if math.prod(shape) > room or math.prod(filter(None, shape)) > 2**40:
                raise malformed("shapes")
        return shapes

    def write_state(self, number: int, array: np.ndarray) -> None:
        self._page.kept.discard(self.manifest.inputs[number].name)

    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        return self._state

    def legs(self, sizes: Mapping[str, int]) -> list[tuple[Sized, int]]:
        """The page does not say which way a run went, so only a straight plan's are known."""
        return [(Sized(dict(sizes), [], [], [], [], range(len(self.plan.steps)), []), 1)] * (self.plan.control is None)

    def _hold(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> None:
        if self._page.timed is not arrays:  # the profiler times the same inputs many times over
            self._feed(arrays, sizes)
            self._page.timed = arrays

    def time_run(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> float:
        self._hold(arrays, sizes)
        if not self._samples:
            self._samples = as_times(self._call("timeRuns", _BATCH_MS, _BATCH_RUNS), 1, _BATCH_RUNS)
        return max(self._samples.pop(0), 1e-3)  # a coarse clock gives 0

    def time_overlapping(self, count: int, in_flight: int) -> float:
        """Milliseconds for so many runs of the inputs that were last timed."""
        return max(as_times(self._call("timeOverlapping", count, in_flight), 1)[0], 1e-3)

    def time_generation(self, prompt: Sequence[int], count: int) -> tuple[float, float]:
        """Milliseconds to the first token, and for so many more."""
        first, rest = as_times(self._call("timeGeneration", list(prompt), count), 2)
        return max(first, 1e-3), max(rest, 1e-3)

    def _time_parts(self) -> list[float]:
        count = len(self.plan.steps)
        reply = as_mapping(self._call("timeParts", items=count), "times")
        self.timer = "timestamp queries" if reply.get("timer") == "gpu" else BrowserProgram.timer
        return as_times(reply.get("times"), 2 + count)

    def time_kernels(self, sizes: Mapping[str, int]) -> list[float]:
        return self._time_parts()[2:]

    def time_steady(self, sizes: Mapping[str, int]) -> float:
        return min(sum(self.time_kernels(sizes)) for _ in range(3))

    def time_transfers(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> tuple[float, float]:
        self._hold(arrays, sizes)
        upload, download, *_ = self._time_parts()
        return upload, download


def _messages(plan: Plan) -> tuple[str, ...]:
    """The faults that the data can cause, as the link gives them."""
    found, pending = list(plan.messages), list(plan.control or ())
    while pending:
        found.append((statement := pending.pop()).message)
        pending += (inner for block in statement.blocks for inner in block)
    return tuple(filter(None, map(as_text, found)))


def _in_page(dtype: str) -> np.dtype[Any]:
    return np.dtype({"bool": "uint8", "float16": "float32", "bfloat16": "float32"}.get(dtype, dtype))


STORE, PROGRAM = Page, BrowserProgram
