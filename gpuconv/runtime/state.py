"""Inputs that the device keeps from one run to the next."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuconv.bundle.manifest import Manifest
from gpuconv.errors import InputError
from gpuconv.runtime.feed import check_inputs, describe
from gpuconv.runtime.program import Program


class State:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        names = {state.input for state in manifest.state}
        self._inputs = {t.name: (number, t) for number, t in enumerate(manifest.inputs) if t.name in names}
        self.shapes: dict[str, tuple[int, ...]] = {}  # of what the device holds
        self._spoilt = False

    def reset(self) -> None:
        self.shapes, self._spoilt = {}, False

    def check(self, inputs: Mapping[str, Any]) -> tuple[list[Any], dict[str, int]]:
        """As `check_inputs`, with zeros in place of the state that is not given."""
        if not self._inputs or not isinstance(inputs, Mapping):
            return check_inputs(self._manifest, inputs)
        missing = {name: tensor for name, (_, tensor) in self._inputs.items() if name not in inputs}
        if missing and self._spoilt:
            raise InputError("a run failed and left the state half written; call reset(), or give the state as inputs")
        symbols = {symbol.name: symbol for symbol in self._manifest.symbols}
        sizes = {name: symbol.min for name, symbol in symbols.items()}
        for tensor in self._manifest.inputs if not self.shapes else ():
            sizes.update(zip(tensor.shape, getattr(inputs.get(tensor.name), "shape", ())))
        zeros = {}
        for name, tensor in missing.items():
            shape = self.shapes.get(name) or [sizes[dim] if isinstance(dim, str) else dim for dim in tensor.shape]
            for dim, size in zip(tensor.shape, shape):
                if dim in symbols and size > symbols[dim].max:
                    raise InputError(
                        f"the state {name!r} has grown to {list(shape)}, but the bundle takes {describe(tensor)} with "
                        f"{dim} in {symbols[dim]}; call reset(), or convert the model again with a wider --dim"
                    )
            zeros[name] = np.ndarray(
                shape, tensor.dtype.replace("bfloat16", "float32"), bytes(8), strides=[0] * len(shape)
            )
        return check_inputs(self._manifest, {**zeros, **inputs})

    @contextmanager
    def carried(self, program: Program, arrays: list[Any], given: Mapping[str, Any]) -> Iterator[None]:
        """Around a run: write the state that is given or new, and note what the run leaves."""
        self._spoilt = True
        for name, (number, _) in self._inputs.items():
            if name in given or name not in self.shapes:
                program.write_state(number, np.asarray(arrays[number]))
        yield
        self.shapes, self._spoilt = program.state_shapes(), False
