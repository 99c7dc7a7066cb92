"""Inputs that the device keeps from one run to the next."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuconv.bundle.manifest import Entry
from gpuconv.errors import InputError
from gpuconv.runtime.feed import Held, check_inputs, describe
from gpuconv.runtime.pictures import picture_sizes
from gpuconv.runtime.program import Program


class State:
    """Entries share it by the inputs' names."""

    def __init__(self) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}  # of what the device holds
        self._spoilt = False

    def reset(self) -> None:
        self.shapes, self._spoilt = {}, False

    def check(self, entry: Entry, inputs: Mapping[str, Any]) -> tuple[list[Any], dict[str, int]]:
        """As `check_inputs`, with zeros in place of the state that is not given."""
        if not entry.state or not isinstance(inputs, Mapping):
            return check_inputs(entry, inputs)
        unread = {state.input for state in entry.state if state.unread}
        names = {state.input for state in entry.state}.difference(inputs)
        missing = {tensor.name: tensor for tensor in entry.inputs if tensor.name in names}
        if names - unread and self._spoilt:
            raise InputError("a run failed and left the state half written; call reset(), or give the state as inputs")
        symbols = {symbol.name: symbol for symbol in entry.symbols}
        sizes = {name: symbol.min for name, symbol in symbols.items()}
        for tensor in entry.inputs if not names.issubset(self.shapes) else ():
            sizes.update(zip(tensor.shape, self.shapes.get(tensor.name, ())))
            sizes.update(zip(tensor.shape, getattr(inputs.get(tensor.name), "shape", ())))
        for tensor in entry.inputs:
            if tensor.placement:
                found = picture_sizes(entry, tensor, getattr(inputs.get(tensor.name), "shape", ()))
                sizes |= {name: found[name] for name, symbol in symbols.items() if symbol.value is not None}
        zeros = {}
        for name, tensor in missing.items():
            held = None if name in unread else self.shapes.get(name)
            shape = held or [sizes[dim] if isinstance(dim, str) else dim for dim in tensor.shape]
            for dim, size in zip(tensor.shape, shape):
                if dim in symbols and size > symbols[dim].max:
                    raise InputError(
                        f"the state {name!r} has grown to {list(shape)}, but the bundle takes {describe(tensor)} with "
                        f"{dim} in {symbols[dim]}; call reset(), or convert the model again with a wider --dim"
                    )
            zeros[name] = Held(tuple(shape))
        return check_inputs(entry, {**zeros, **inputs})

    @contextmanager
    def carried(self, program: Program, arrays: list[Any], sizes: Mapping[str, int]) -> Iterator[None]:
        """Around a run: write the state that is given or new, and note what the run leaves."""
        program.fit(sizes)
        self._spoilt, read = True, {state.input for state in program.manifest.state if not state.unread}
        for number, (tensor, array) in enumerate(zip(program.manifest.inputs, arrays)):
            if tensor.name in read and not (isinstance(array, Held) and tensor.name in self.shapes):
                program.write_state(number, np.asarray(array))
        yield
        self.shapes, self._spoilt = self.shapes | program.state_shapes(), False
