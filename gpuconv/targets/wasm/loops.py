"""The loops of a kernel. Its work is a number of items, and a call does those from `first` up to `last`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from gpuconv.codegen.stores import store_result
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import DType
from gpuconv.ir.expr import Choose, Expr, less
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import is_vector
from gpuconv.ir.nodes import Input, Node
from gpuconv.ir.shape import flatten, max_elements, unflatten
from gpuconv.layout.allocate import aligned
from gpuconv.schedule.kernel import Kernel
from gpuconv.targets.wasm.threads import TURN
from gpuconv.targets.wasm.wat import LINE, Module, Wat


class Loops(Wat):
    def __init__(self, kernel: Kernel, module: Module, typical: Callable[[Index], int]) -> None:
        super().__init__(module)
        self.kernel, self.typical = kernel, typical
        self.count: Index = 1
        self.workspace = LINE  # bytes that each thread needs; the first say what the rest hold
        self.pointers[kernel.output] = self.pointer("out0")

    @property
    def inputs(self) -> list[Node]:
        return [node for node in self.pointers if node in self.kernel.inputs and node is not self.kernel.output]

    def source(self) -> str:
        tensors = [*self.inputs, self.kernel.output]
        return self.function(["first0", "last0", "work0", *(self.pointers[node].text for node in tensors)])

    @contextmanager
    def items(self, shape: Sequence[Index]) -> Iterator[list[Index]]:
        self.count = ix.product(shape)
        with self.counted("each0", "last0", "first0"):
            item = self.variable("item", self.count, "each0")
            yield list(unflatten(item, shape))

    def store(self, position: Sequence[Index], result: Expr, *, whole: bool = False) -> None:
        store_result(self, self.kernel, position, result, partial(self.write, self.kernel.output), whole=whole)

    def scratch(self, name: str, shape: Sequence[Index], dtype: DType) -> Node:
        """A tensor in the thread's own workspace."""
        node = Input(name=name, dims=tuple(shape), element=dtype)
        start = self.name_index(self.sum([("work0", 1), ("", self.workspace)]), 0)
        self.pointers[node] = self.pointer(start)
        self.workspace += aligned(4 * max_elements(node.shape), LINE)
        return node

    def put(self, scratch: Node, position: Sequence[Index], value: Expr, wide: bool | None = None) -> None:
        """A vector starts at the position."""
        wide = is_vector(value) if wide is None else wide
        self.write(scratch, flatten(position, scratch.shape), self.value_as(value, wide), wide)

    @contextmanager
    def once_for(self, key: Index) -> Iterator[None]:
        """Fill the workspace, unless this thread last did so in this step, for the same key."""
        stamp = f"(i64.add (i64.load (i32.const {TURN})) (i64.extend_i32_u {self.index(key)}))"
        with self.conditional(f"(i64.ne (i64.load work0) {stamp})"):
            self.code.line(f"(i64.store work0 {stamp})")
            yield

    @contextmanager
    def hoisting_loop(self, stem: str, count: Index, values: Callable[[Index], list[Expr]]) -> Iterator[Index]:
        """First computes the parts of `values` that no trip changes. Engines cannot tell that of a load."""
        with self.when(less(0, count)):
            self._hoist(values((probe := Var("counter", count)).index), probe)
            with self.loop(stem, count) as index:
                yield index

    def _hoist(self, values: Sequence[Expr], counter: Var) -> None:
        pending, seen = list(values), set(values)
        while pending:
            if counter in (x := pending.pop()).variables:
                parts = x.args[:1] if isinstance(x, Choose) else x.args
                for part in parts:
                    if part.loads and counter not in part.variables and not part.has_checks:
                        self.value_as(part, is_vector(part) or (is_vector(x) and not isinstance(x, Choose)))
                pending += [part for part in parts if part not in seen]
                seen.update(parts)

    def pin(self, values: Sequence[Expr]) -> None:
        """Have these computed by now. Cranelift puts off arithmetic until a store needs it, and spills the operands."""
        for value in values:
            self.code.line(f"(v128.store offset=16 work0 {self.value(value)})")
