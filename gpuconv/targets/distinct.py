"""Prints each distinct kernel once. A model's layers repeat, and differ only in which tensors they read."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Generic, NoReturn, TypeVar

from gpuconv.ir.expr import as_index, index_value, replace_loads
from gpuconv.ir.graph import with_inputs
from gpuconv.ir.nodes import Deferred, Input, Node, Weights
from gpuconv.schedule.kernel import Kernel

T = TypeVar("T")


class Distinct(Generic[T]):
    """`write` gets kernels over stand-ins, which have only a shape, a type, an encoding and what `trait` says."""

    def __init__(self, write: Callable[[Kernel], T]) -> None:
        self._write = write
        self._stand_ins: dict[Hashable, Node] = {}
        self._written: dict[Hashable, T] = {}
        self.traits: dict[Node, Hashable] = {}  # of the stand-ins

    def written(self, kernel: Kernel, trait: Callable[[Node], Hashable] = lambda node: 0) -> tuple[T, dict[Node, Node]]:
        """What `write` gave, and for each of its stand-ins the tensor of this kernel."""
        tensors = dict.fromkeys([*kernel.inputs, *kernel.outputs])
        stand_ins = {node: self._stand_in(number, node, trait(node)) for number, node in enumerate(tensors)}
        alike = _over(kernel, stand_ins)
        if (key := _structure(alike)) not in self._written:
            self._written[key] = self._write(alike)
        return self._written[key], {new: old for old, new in stand_ins.items()}

    def _stand_in(self, number: int, node: Node, trait: Hashable) -> Node:
        key = number, node.shape, node.dtype, node.encoding, isinstance(node, Weights), trait
        if key not in self._stand_ins:
            common = {"dims": node.shape, "element": node.dtype, "encoding": node.encoding}
            new = Deferred(**common, compute=_no_values) if key[-2] else Input(**common, name="")  # type: ignore[arg-type]
            self._stand_ins[key], self.traits[new] = new, trait
        return self._stand_ins[key]


def _over(kernel: Kernel, stand_ins: dict[Node, Node]) -> Kernel:
    epilogue, offset = (
        replace_loads(x, lambda load: stand_ins[load.node].at(load.indices))
        for x in (kernel.epilogue, index_value(kernel.offset))
    )
    return dataclasses.replace(
        kernel,
        anchor=with_inputs(kernel.anchor, stand_ins),
        epilogue=epilogue,
        offset=as_index(offset) or 0,
        output=stand_ins[kernel.output],
        overwrites=kernel.overwrites and stand_ins[kernel.overwrites],
        twin=kernel.twin and _over(kernel.twin, stand_ins),
    )


def _structure(k: Kernel) -> Hashable:
    twin = k.twin and _structure(k.twin)
    return k.anchor.structure, k.epilogue, k.offset, k.origin, repr(k.tile), k.output, k.overwrites, k.partial, twin


def _no_values() -> NoReturn:
    raise AssertionError("a kernel's text may not depend on its weights")
