"""Inputs that the device keeps from one run to the next."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuconv.bundle.manifest import Entry, Manifest
from gpuconv.errors import InputError
from gpuconv.runtime.feed import Held, check_inputs, describe
from gpuconv.runtime.pictures import picture_sizes
from gpuconv.runtime.program import Program


class State:
    """Entries share it by the inputs' names."""

    def __init__(self) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}  # of what the device holds
        self.tokens: list[int] = []  # that a decoder's cache is known to begin with
        self.changes = 0
        self._spoilt = False

    def reset(self) -> None:
        self.shapes, self.tokens, self._spoilt = {}, [], False
        self.changes += 1

    def rows(self, manifest: Manifest) -> int:
        """Of the state that grows."""
        return min((self.shapes[name][axis] for name, axis in _growing(manifest) if name in self.shapes), default=0)

    def rewind(self, manifest: Manifest, length: int) -> None:
        if length >= self.rows(manifest):
            return
        kept = (s for entry in manifest.all_entries for s in entry.state if s.output and not s.unread)
        if not (manifest.decoder and manifest.decoder.rewinds):
            for state in (state for state in kept if state.grows is None):
                raise InputError(
                    f"the state {state.input!r} is rewritten by each run, and cannot be rewound; call reset()"
                )
        self.tokens, self.changes = self.tokens[:length], self.changes + 1
        for name, axis in _growing(manifest):
            if shape := self.shapes.get(name):
                self.shapes = self.shapes | {name: (*shape[:axis], length, *shape[axis + 1 :])}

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
        self.tokens, self.changes = [], self.changes + 1
        self._spoilt, read = True, {state.input for state in program.manifest.state if not state.unread}
        for number, (tensor, array) in enumerate(zip(program.manifest.inputs, arrays)):
            if tensor.name in read and not (isinstance(array, Held) and tensor.name in self.shapes):
                program.write_state(number, np.asarray(array))
        yield
        self.shapes, self._spoilt = self.shapes | program.state_shapes(), False


def _growing(manifest: Manifest) -> list[tuple[str, int]]:
    return [(s.input, s.grows) for entry in manifest.all_entries for s in entry.state if s.grows is not None]
