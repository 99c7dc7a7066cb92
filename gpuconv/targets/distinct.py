"""Prints each distinct kernel once. A model's layers repeat, and differ only in which tensors they read."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Generic, NoReturn, TypeVar

from gpuconv.ir.expr import as_index, index_value, replace_loads
from gpuconv.ir.graph import with_inputs
from gpuconv.ir.nodes import Deferred, Input, Node, Weights
from gpuconv.ir.skeleton import key_of, kind_of, skeleton
from gpuconv.schedule.kernel import Kernel

T = TypeVar("T")


class Distinct(Generic[T]):
    """`write` gets kernels over stand-ins, which have only a shape, a type, an encoding and what `trait` says."""

    def __init__(self, write: Callable[[Kernel], T]) -> None:
        self._write = write
        self._stand_ins: dict[Hashable, Node] = {}
        self._written: dict[Hashable, tuple[T, list[Node]]] = {}
        self.traits: dict[Node, Hashable] = {}  # of the stand-ins

    def written(self, kernel: Kernel, trait: Callable[[Node], Hashable] = lambda node: 0) -> tuple[T, dict[Node, Node]]:
        """What `write` gave, and for each of its stand-ins the tensor of this kernel."""
        tensors = list(dict.fromkeys([*kernel.inputs, *kernel.outputs]))
        key = _key(kernel, tensors), *map(trait, tensors)
        if key not in self._written:
            stand_ins = {node: self._stand_in(number, node, trait(node)) for number, node in enumerate(tensors)}
            self._written[key] = self._write(_over(kernel, stand_ins)), list(stand_ins.values())
        result, used = self._written[key]
        return result, dict(zip(used, tensors))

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


def _key(k: Kernel, tensors: list[Node]) -> Hashable:
    ending = skeleton([k.epilogue, index_value(k.offset)], tensors)
    places = tuple(map(tensors.index, (*k.anchor.inputs, k.output, k.overwrites or k.output)))
    twin = k.twin and _key(k.twin, tensors)
    flags = repr(k.tile), k.partial, bool(k.overwrites)
    return key_of(k.anchor), ending, k.origin, flags, places, twin, *map(kind_of, tensors)


def _no_values() -> NoReturn:
    raise AssertionError("a kernel's text may not depend on its weights")
