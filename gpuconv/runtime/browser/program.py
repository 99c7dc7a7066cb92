"""Runs a bundle in a browser with its own JS runtime, so that what is measured is what ships."""

import base64
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan
from gpuconv.errors import DeviceError, InputError
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.browser.server import Server
from gpuconv.runtime.program import Sized, Store, check_guards

_CALL = "async ([name, argument]) => (await import('./harness.js'))[name](argument)"


class Page(Store):
    """One model in the browser, which picks its plans as a session here would."""

    def __init__(
        self, bundle: Bundle, adapter: Adapter, progress: Progress, gpu: str | None, features: Collection[str]
    ) -> None:
        super().__init__()
        self.chromium = adapter.handle
        progress("loading in the browser", 0, None)
        page = {"index.html": b"<!doctype html>", "harness.js": Path(__file__).with_name("harness.js").read_bytes()}
        self.files = {**bundle.files(), **page}
        self.timed: object = None  # the inputs that the page holds
        self.kept: set[str] = set()  # the state that the page holds, which is not sent again
        self._server = Server(self.files)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self._page = self.chromium.call(self.chromium.browser.new_page)
        try:
            self.chromium.call(lambda: self._page.goto(self._server.url))
            options = {"targets": [adapter.target], "features": sorted(features), **({"gpu": gpu} if gpu else {})}
            opened = self.call("open", options)
        except BaseException:
            self.close()
            raise
        self.seconds, self.gpu, self.features = opened["seconds"], opened.get("gpu"), opened["features"]

    def close(self) -> None:
        self.chromium.call(self._page.close)
        self._server.shutdown()
        self._server.server_close()

    def call(self, name: str, argument: Any = None, faults: tuple[str, ...] = ()) -> Any:
        """`faults` are the messages that the data can cause."""
        try:
            return self.chromium.call(lambda: self._page.evaluate(_CALL, [name, argument]))
        except self.chromium.error as error:
            message = str(error).splitlines()[0].rpartition("gpuconv: ")[2]
            raise (InputError if message.startswith(faults) else DeviceError)(message) from None


class BrowserProgram:
    timer = "the page's clock"

    def __init__(self, bundle: Bundle, plan: Plan, page: Page, progress: Progress) -> None:
        self.manifest, self.plan, self.seconds, self._page = bundle.manifest, plan, page.seconds, page

    def fit(self, sizes: Mapping[str, int]) -> None:
        """The page does."""

    def close(self) -> None:
        """The page holds everything."""

    def _call(self, name: str, argument: Any = None) -> Any:
        return self._page.call(name, argument, _messages(self.plan))

    def _feed(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int], kept: Collection[str] = ()) -> None:
        check_guards(self.manifest, self.plan, sizes)
        self._page.timed = None
        tensors = []
        for number, (tensor, array) in enumerate(zip(self.manifest.inputs, arrays)):
            if tensor.name in kept:
                continue
            dtype = _in_page(tensor.dtype)
            kind = f"{'Big' * (dtype.itemsize == 8 and dtype.kind != 'f')}{dtype.name.capitalize()}Array"
            self._page.files[f"input-{number}"] = np.asarray(array, dtype).tobytes()
            tensors.append([tensor.name, kind, list(array.shape), f"input-{number}"])
        self._call("feed", [self.manifest.entry, tensors])

    def run(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
        unread = {state.input for state in self.manifest.state if state.unread}
        self._feed(arrays, sizes, unread | (self._page.kept & {state.input for state in self.manifest.state}))
        self._page.kept |= {state.input for state in self.manifest.state}
        return {
            tensor.name: np.frombuffer(base64.b64decode(text), _in_page(tensor.dtype))
            .reshape(shape)
            .astype(tensor.dtype)
            for tensor, (shape, text) in zip(self.manifest.outputs, self._call("run"))
        }

    def write_state(self, number: int, array: np.ndarray) -> None:
        self._page.kept.discard(self.manifest.inputs[number].name)

    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(shape) for name, shape in self._call("stateShapes").items()}

    def legs(self, sizes: Mapping[str, int]) -> list[tuple[Sized, int]]:
        """The page does not say which way a run went, so only a straight plan's are known."""
        return [(Sized(dict(sizes), [], [], [], [], range(len(self.plan.steps)), []), 1)] * (self.plan.control is None)

    def time_run(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> float:
        if self._page.timed is not arrays:  # the profiler times the same inputs many times over
            self._feed(arrays, sizes)
            self._page.timed = arrays
        return self._call("timeRun")

    def time_kernels(self, sizes: Mapping[str, int]) -> list[float]:
        return self._call("timeParts")["steps"]

    def time_steady(self, sizes: Mapping[str, int]) -> float:
        return min(sum(self.time_kernels(sizes)) for _ in range(3))

    def time_transfers(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> tuple[float, float]:
        self._feed(arrays, sizes)
        parts = self._call("timeParts")
        return parts["upload"], parts["download"]


def _messages(plan: Plan) -> tuple[str, ...]:
    """The faults that the data can cause."""
    found, pending = list(plan.messages), list(plan.control or ())
    while pending:
        found.append((statement := pending.pop()).message)
        pending += (inner for block in statement.blocks for inner in block)
    return tuple(filter(None, found))


def _in_page(dtype: str) -> np.dtype[Any]:
    return np.dtype({"bool": "uint8", "float16": "float32", "bfloat16": "float32"}.get(dtype, dtype))


STORE, PROGRAM = Page, BrowserProgram
