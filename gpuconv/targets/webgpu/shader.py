"""What surrounds a kernel's body: its dispatch, its bindings, and how it loads and stores."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from gpuconv.codegen.braces import bare
from gpuconv.codegen.code import Code
from gpuconv.codegen.stores import store_result
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL, FLOAT32, DType, Encoding, storage_type
from gpuconv.ir.expr import Choose, Const, Expr, Load
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import Word, is_vector, offset_of, vector_number
from gpuconv.ir.nodes import Node
from gpuconv.schedule.kernel import Kernel
from gpuconv.target import Limits
from gpuconv.targets.webgpu.wgsl import Wgsl, type_name

OVERFLOW = "a value is too large for float16; `gpuconv verify --precision fp16` names the nodes to keep in float32"
# Packed pairs need no feature of the device, unlike the f16 type.
_HALF_HELPERS = [
    "fn widen(v: vec2<u32>) -> vec4<f32> { return vec4(unpack2x16float(v.x), unpack2x16float(v.y)); }",
    "fn halve(v: vec4<f32>) -> vec2<u32> { return vec2(pack2x16float(v.xy), pack2x16float(v.zw)); }",
]
_BYTE_HELPERS = [
    "fn spread(w: u32) -> vec4<i32> { return vec4<i32>((vec4(w) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u)); }",
    "fn gather(v: vec4<i32>) -> u32 { return dot(vec4<u32>(v) & vec4(255u), vec4(1u, 256u, 65536u, 16777216u)); }",
]
_PUT = (
    "fn put_{name}(i: u32, x: {kind}) {{ let at = i % {each}u * {bits}u; "
    "atomicAnd(&{name}[i / {each}u], ~({mask}u << at)); atomicOr(&{name}[i / {each}u], {value} << at); }}"
)


@dataclass
class Module:
    """What the kernels of one plan share."""

    symbols: Sequence[str] = ()
    limits: Limits = field(default_factory=Limits)
    rolled: bool = False  # loops stay loops: a compiler that unrolls one loads all its operands first
    messages: list[str] = field(default_factory=list)


@dataclass
class Binding:
    name: str
    node: Node
    wide: bool = False  # declared as an array of vectors
    narrow: bool = False  # used an element at a time
    atomic: bool = False  # written an element at a time, though elements share words

    @property
    def half(self) -> bool:
        return self.node.encoding is Encoding.FLOAT16

    @property
    def byte(self) -> bool:
        return self.node.encoding is Encoding.BYTE

    @property
    def element(self) -> str:
        if self.half or self.byte:
            return "atomic<u32>" if self.atomic else "vec2<u32>" if self.half else "u32"
        return type_name(storage_type(self.node.dtype), self.wide)

    def decoded(self, vector: str) -> str:
        return f"widen({vector})" if self.half else f"spread({vector})" if self.byte else vector

    def encoded(self, vector: str) -> str:
        return f"halve({vector})" if self.half else f"gather({vector})" if self.byte else vector

    def helpers(self) -> list[str]:
        name, kind, bits = self.name, type_name(storage_type(self.node.dtype), False), self.node.encoding.bits
        if self.atomic:
            value = "pack2x16float(vec2(x, 0.0f))" if self.half else "(u32(x) & 255u)"
            return [_PUT.format(name=name, kind=kind, each=32 // bits, bits=bits, mask=2**bits - 1, value=value)] + [
                f"fn {name}_at(i: u32) -> f32 {{ return unpack2x16float(atomicLoad(&{name}[i >> 1u]))[i & 1u]; }}"
            ] * self.narrow
        value = f"{self.decoded(f'{name}[i >> 2u]')}[i & 3u]" if self.wide or bits < 32 else f"{name}[i]"
        return [f"fn {name}_at(i: u32) -> {kind} {{ return {value}; }}"] * self.narrow


class Shader(Wgsl):
    """One kernel being written. Templates call `launch` first, and `store` for each result."""

    def __init__(self, kernel: Kernel, module: Module) -> None:
        super().__init__(module.symbols)
        self.kernel, self.module, self.limits = kernel, module, module.limits
        self.inputs: dict[Node, Binding] = {}
        self.outputs = [Binding("result", kernel.output)]
        self.shared: list[str] = []
        self.shared_bytes = 0
        self.threads = 1
        self.grid: tuple[Index, ...] = (1, 1)
        self.widest = 1  # the most workgroups along one side of the grid
        self.uses_status = False
        self.builtins = {"workgroup_id": "workgroup", "local_invocation_index": "invocation"}
        self._extensions: dict[str, None] = {}
        self._halves = False
        self._groups: Index = 0
        self._is_shared, self._shares = False, list[str]()
        self._writes_vectors: bool | None = None
        self._sources: dict[tuple[bool, ...], str] = {}

    @property
    def output(self) -> Binding:
        return self.outputs[-1]

    def launch(self, groups: Index, threads: int) -> tuple[Index, Index]:
        """Add workgroups to the dispatch, and return the numbers of this one and of this thread within it."""
        before, self._groups, self.threads = self._groups, self._groups + groups, threads
        if self._is_shared:
            self.code.line(f"if (number < {self.index(self._groups)}) {{")
            number = f"number - {self.index(before)}"
        else:
            number = self._number()
        return self.variable("group", groups, number), self.variable("thread", threads, "invocation")

    def _number(self) -> str:
        """Lay the workgroups out as a grid, and give this one's number."""
        groups, most = self._groups, self.limits.max_workgroups
        self.grid = groups, 1
        self.widest = max(min(ix.high(groups), most), -(-ix.high(groups) // most))
        if ix.high(groups) <= most:
            return "workgroup.x"
        rows = ix.ceil_div(groups, most)
        self.grid = ix.ceil_div(groups, ix.maximum(rows, 1)), rows
        number = f"workgroup.y * {self.index(self.grid[0])} + workgroup.x"
        self.code.line(f"if ({number} >= {self.index(groups)}) {{ return; }}")
        return number

    @contextmanager
    def share_of_dispatch(self, twin: Kernel | None = None) -> Iterator[None]:
        """Around the first kernel of two, and then around its twin. Each has a range of the workgroups."""
        whole, self._is_shared = self.kernel, True
        if twin:
            self.kernel, self._writes_vectors = twin, None
            self.outputs.append(Binding("second", twin.output))
        self.code = Code()
        yield
        self._shares += ["{", *(f"  {line}" for line in self.code.lines), "  return; }", "}"]
        self.kernel, self.code = whole, Code()
        self.code.line(f"let number = {self._number()};")
        self.code.lines.extend(self._shares)

    def counted(self, counter: str, count: str) -> AbstractContextManager[None]:
        return super().counted(counter, f"{count} + workgroup.z" if self.module.rolled else count)

    def workgroup_array(self, name: str, dtype: DType, wide: bool, *shape: int) -> None:
        """Bounds checks clamp each index apart, so an axis that is indexed by constants costs none."""
        self.workgroup_memory(name, type_name(dtype, wide), 16 if wide else 4, *shape)

    def workgroup_memory(self, name: str, kind: str, size: int, *shape: int) -> None:
        for length in reversed(shape):
            kind = f"array<{kind}, {length}>"
        self.shared.append(f"var<workgroup> {name}: {kind};")
        self.shared_bytes += -(-math.prod(shape) * size // 16) * 16

    def enable(self, *extensions: str) -> None:
        self._extensions |= dict.fromkeys(extensions)

    def subgroup_size(self) -> str:
        self.enable("subgroups")
        return self.builtins.setdefault("subgroup_size", "lanes")

    def element(self, array: str, *position: Index) -> str:
        return array + "".join(f"[{bare(self.index(index))}]" for index in position)

    def barrier(self) -> None:
        self.code.line("workgroupBarrier();")

    def store(self, position: Sequence[Index], result: Expr) -> None:
        store_result(self, self.kernel, position, result, self._write)

    def _write(self, offset: Index, text: str, wide: bool) -> None:
        # Writing one lane of a vector in memory may write all four, so a kernel must keep to one width.
        assert self._writes_vectors in (None, wide) and (wide or not self.output.wide)
        self._writes_vectors = self.output.wide = wide
        place = bare(self.index(offset // 4 if wide else offset))
        if self.output.half:
            self.report(self.let(f"abs({text}) <= {type_name(FLOAT32, wide)}(65504.0f)"), wide, OVERFLOW)
        self.output.atomic = not wide and self.output.node.encoding is not Encoding.WORD
        if self.output.atomic:
            self.code.line(f"put_{self.output.name}({place}, {text});")
        else:
            self.code.line(f"{self.output.name}[{place}] = {self.output.encoded(text)};")

    def _binding(self, node: Node, wide: bool) -> Binding:
        in_place = node is self.kernel.overwrites  # two writable bindings may not overlap
        binding = self.output if in_place else self.inputs.setdefault(node, Binding(f"in{len(self.inputs)}", node))
        binding.wide, binding.narrow = binding.wide or wide, binding.narrow or not wide
        return binding

    def load(self, node: Node, index: str, wide: bool) -> str:
        binding = self._binding(node, wide)
        text = binding.decoded(f"{binding.name}[{bare(index)}]") if wide else f"{binding.name}_at({bare(index)})"
        return f"{type_name(BOOL, wide)}({text})" if node.dtype == BOOL else text

    def _compute(self, x: Expr) -> str:
        if not isinstance(x, Word):
            return super()._compute(x)
        [load] = x.loads
        number = vector_number(offset_of(load))
        assert number is not None
        return self.let(f"{self._binding(load.node, True).name}[{bare(self.index(number))}]")

    def halved(self, vector: str) -> str:
        self._halves = True
        return f"halve({vector})"

    def only_moves_halves(self, x: Expr) -> bool:
        if isinstance(x, Choose):
            return all(map(self.only_moves_halves, x.args[1:]))
        return x.value == 0 if isinstance(x, Const) else isinstance(x, Load) and x.node.encoding is Encoding.FLOAT16

    def packed(self, x: Expr) -> str:
        """What only moves halves, still packed, since widening would wait for the load. A scalar comes in its word."""
        if isinstance(x, Load) and not is_vector(x):
            return self.element(self._binding(x.node, True).name, offset_of(x) // 4, offset_of(x) // 2 % 2)
        if isinstance(x, Load) and (number := vector_number(offset_of(x))) is not None:
            return f"{self._binding(x.node, True).name}[{bare(self.index(number))}]"
        if isinstance(x, Choose) and not is_vector(x.args[0]) and isinstance(x.args[2], Const):
            name = self.mutable("v", "vec2<u32>()" if is_vector(x) else "0u", FLOAT32, is_vector(x))
            with self.when(x.args[0]):
                self.assign(name, self.packed(x.args[1]))
            return name
        return self.halved(self.vector(x))

    def report(self, condition: str, wide: bool, message: str) -> None:
        self.uses_status = True
        code = self.status_code(self.module.messages, message)
        self.code.line(f"if (!{'all' if wide else ''}({condition})) {{ atomicMax(&status, {code}u); }}")

    def source(self, writable: tuple[bool, ...]) -> str:
        """The whole module. Bindings are the inputs, the result, and then `status` and `sizes` if they are used.

        `writable` says which inputs share a buffer with the result.
        """
        if writable not in self._sources:
            self._sources[writable] = self._source(writable)
        return self._sources[writable]

    def _source(self, writable: tuple[bool, ...]) -> str:
        bindings = [*self.inputs.values(), *self.outputs]
        lines = [
            f"var<storage, {'read_write' if shared else 'read'}> {binding.name}: array<{binding.element}>;"
            for binding, shared in zip(bindings, [*writable, True, True])
        ]
        helpers = [line for binding in bindings for line in binding.helpers()]
        helpers += _HALF_HELPERS * (self._halves or any(binding.half for binding in bindings))
        helpers += _BYTE_HELPERS * any(binding.byte for binding in bindings)
        types = {"workgroup_id": "vec3<u32>"}
        builtins = (f"@builtin({key}) {name}: {types.get(key, 'u32')}" for key, name in self.builtins.items())
        if self.uses_status:
            lines.append("var<storage, read_write> status: atomic<u32>;")
        if self.uses_sizes:
            lines.append(f"var<uniform> sizes: array<vec4<u32>, {-(-len(self.symbols) // 4)}>;")
        return "\n".join(
            [
                *(f"enable {name};" for name in self._extensions),
                *(f"@group(0) @binding({number}) {line}" for number, line in enumerate(lines)),
                *self.shared,
                *helpers,
                f"@compute @workgroup_size({self.threads})",
                f"fn main({', '.join(builtins)}) {{",
                *(f"  {line}" for line in self.code.lines),
                "}\n",
            ]
        )
