"""WGSL: how expressions are spelled, and what surrounds a kernel's body.

Browsers are stricter than wgpu. So every operation gets its own `let`, which settles precedence, and
infinities and NaN are made at run time, since they may not be constant expressions.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np

from gpuconv.codegen.emitter import Emitter
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL, FLOAT32, INT32, UINT32, DType, storage_type
from gpuconv.ir.expr import Const, Expr, Op, less, replace
from gpuconv.ir.index import Index, Symbol
from gpuconv.ir.lanes import LANE, LANE_VAR, Local, lane_of, vector_number
from gpuconv.ir.nodes import Node, Operand
from gpuconv.ir.shape import axis_vars
from gpuconv.schedule.kernel import Kernel, result_of
from gpuconv.target import Limits

_TYPES = {FLOAT32: "f32", INT32: "i32", UINT32: "u32", BOOL: "bool"}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "lt": "<", "le": "<="}
_ON_BOOLS = {"min": "{} & {}", "max": "{} | {}", "mul": "{} & {}", "add": "{} | {}", "xor": "{} != {}", "not": "!{}"}
_ON_BOOLS |= {"lt": "(!{}) & {}", "le": "(!{}) | {}"}


def type_name(dtype: DType, wide: bool) -> str:
    return f"vec4<{_TYPES[dtype]}>" if wide else _TYPES[dtype]


@dataclass
class Binding:
    name: str
    node: Node
    wide: bool = False  # declared as an array of vectors
    narrow: bool = False  # read an element at a time


class Shader(Emitter):
    """One kernel being written. Templates call `launch` first, and `store` for each result."""

    def __init__(self, kernel: Kernel, symbols: Sequence[Symbol], limits: Limits, messages: list[str]) -> None:
        super().__init__()
        self.kernel, self.symbols, self.limits, self.messages = kernel, list(symbols), limits, messages
        self.inputs: dict[Node, Binding] = {}
        self.output = Binding("result", kernel.output)
        self.shared: list[str] = []
        self.shared_bytes = 0
        self.threads = 1
        self.grid: tuple[Index, Index] = (1, 1)
        self.widest = 1  # the most workgroups along one side of the grid
        self.uses_sizes = self.uses_status = self.uses_bits = False

    def launch(self, groups: Index, threads: int) -> tuple[Index, Index]:
        """Set the size of the dispatch, and return the numbers of this workgroup and of this thread within it."""
        self.threads, self.grid = threads, (groups, 1)
        number, most = "workgroup.x", self.limits.max_workgroups
        self.widest = max(min(ix.high(groups), most), -(-ix.high(groups) // most))
        if ix.high(groups) > most:
            rows = ix.ceil_div(groups, most)
            self.grid = ix.ceil_div(groups, ix.maximum(rows, 1)), rows
            number = f"workgroup.y * {self.index(self.grid[0])} + workgroup.x"
            self.code.line(f"if ({number} >= {self.index(groups)}) {{ return; }}")
        return self.variable("group", groups, number), self.variable("thread", threads, "invocation")

    def workgroup_array(self, name: str, dtype: DType, wide: bool, length: int) -> None:
        self.shared.append(f"var<workgroup> {name}: array<{type_name(dtype, wide)}, {length}>;")
        self.shared_bytes += length * (16 if wide else 4)

    def barrier(self) -> None:
        self.code.line("workgroupBarrier();")

    def when(self, condition: Expr) -> AbstractContextManager[None]:
        if isinstance(condition, Const) and condition.value:
            return nullcontext()
        return self.code.block(f"if ({self.value(condition)}) {{")

    @contextmanager
    def loop(self, stem: str, count: Index) -> Iterator[Index]:
        if count == 1:
            yield 0
            return
        counter = self.code.fresh("n")
        with self.code.block(f"for (var {counter} = 0u; {counter} < {self.index(count)}; {counter}++) {{"):
            yield self.variable(stem, count, counter)

    @contextmanager
    def below(self, stem: str, index: Index, extent: Index) -> Iterator[Index]:
        """Run only where index < extent, and give the index as one that the algebra knows to be in range."""
        condition = less(index, extent)
        with self.when(condition):
            yield (
                index
                if isinstance(condition, Const) and condition.value
                else self.variable(stem, extent, self.index(index))
            )

    def snapshot(self, text: str, dtype: DType, wide: bool) -> Expr:
        """The present value of some WGSL, as an expression."""
        return Local(self.let(text), dtype, LANE if wide else None)

    def store(self, position: Sequence[Index], result: Expr) -> None:
        """Apply the epilogue to the anchor's result at a position, and write it. The last index may hold lanes."""
        kernel = self.kernel
        shape = kernel.anchor.shape
        value = replace(Operand(shape, kernel.epilogue).at(position), {result_of(result.dtype): result})
        value = value.cast(storage_type(value.dtype))
        offset = ix.substitute(kernel.offset, dict(zip(axis_vars(shape), position)))
        if LANE_VAR not in ix.variables(offset):
            self._write(offset, self.value(value), False)
            return
        inside = less(position[-1], shape[-1])
        number = vector_number(offset)
        if isinstance(inside, Const) and number is not None:
            self._write(number, self.vector(value), True)
            return
        if isinstance(inside, Const):
            value = Local(self.let(self.vector(value)), value.dtype, LANE)
        for lane in range(4):
            if (condition := lane_of(inside, lane)) is not Const("False", BOOL):
                with self.when(condition):
                    self._write(ix.substitute(offset, {LANE_VAR: lane}), self.value(lane_of(value, lane)), False)

    def _write(self, index: Index, text: str, wide: bool) -> None:
        # Writing one lane of a vector in memory may write all four, so a kernel must keep to one width.
        self.output.wide, self.output.narrow = self.output.wide or wide, self.output.narrow or not wide
        assert not (self.output.wide and self.output.narrow)
        self.code.line(f"result[{self.index(index)}] = {text};")

    def declare(self, name: str, text: str, depth: int) -> None:
        self.code.line(f"let {name} = {text};", depth)

    def sum(self, terms: Sequence[tuple[str, int]]) -> str:
        if len(terms) == 1 and not terms[0][0]:
            return f"{terms[0][1] % 2**32}u"
        text = ""
        for name, factor in sorted(terms, key=lambda term: term[1] < 0):
            size = f"{abs(factor) % 2**32}u"
            part = size if not name else name if abs(factor) == 1 else f"{name} * {size}"
            text += f" + {part}" if factor > 0 and text else part if factor > 0 else f"{'' if text else '0u'} - {part}"
        return f"({text})" if len(terms) > 1 or text.startswith("0u") else text or "0u"

    def times(self, factors: Sequence[str]) -> str:
        return " * ".join(factors)

    def index_call(self, op: str, a: str, b: str, signed: bool) -> str:
        if op in ("//", "%"):
            return f"{_grouped(a)} {op[0]} {_grouped(b)}"
        return f"u32({op}({_signed(a)}, {_signed(b)}))" if signed else f"{op}({a}, {b})"

    def symbol(self, symbol: Symbol) -> str:
        self.uses_sizes = True
        number = self.symbols.index(symbol)
        text = f"sizes[{number // 4}].{'xyzw'[number % 4]}"
        return self._name_index(text if symbol.step == 1 else f"{text} / {symbol.step}u", 0)

    def clamp_index(self, value: str, last: str) -> str:
        return f"min(u32(max({value}, 0)), {last})"

    def is_negative(self, index: str) -> str:
        return f"{_signed(index)} < 0"

    def from_index(self, index: str, dtype: DType) -> str:
        return _signed(index) if dtype == INT32 else f"{_TYPES[dtype]}({_signed(index)})"

    def literal(self, x: Const) -> str:
        if x.dtype == BOOL:
            return str(x.value).lower()
        if x.dtype != FLOAT32:
            return f"{x.value}u" if x.dtype == UINT32 else f"{x.value}i" if x.value >= 0 else f"i32({x.value})"
        number = np.float32(x.value)
        if number == 0 or 1e-37 < abs(number) < 1e38:
            return f"({number!s}f)" if np.signbit(number) else f"{number!s}f"
        self.uses_bits = True
        return f"from_bits({int(number.view(np.uint32)):#x}u)"

    def pack(self, lanes: Sequence[str], dtype: DType) -> str:
        return f"{type_name(dtype, True)}({', '.join(lanes)})"

    def extract(self, vector: str, lane: int) -> str:
        return f"{vector}.{'xyzw'[lane]}"

    def operation(self, x: Op, args: Sequence[str], wide: bool) -> str:
        source, target = x.args[-1].dtype, type_name(x.dtype, wide)
        if x.name in ("cast", "bitcast"):
            return f"{target}({args[0]})" if x.name == "cast" else f"bitcast<{target}>({args[0]})"
        if x.name == "select":
            return f"select({args[2]}, {args[1]}, {args[0]})"
        if x.name in ("shl", "shr"):
            return self._shift(x, args, wide)
        if x.name == "div" and isinstance(x.args[1], Const) and x.args[1].value == 0:
            return f"{args[0]} / {self.let(args[1])}"  # dividing by a literal zero does not compile
        return combine(x.name, args, source, wide)

    def _shift(self, x: Op, args: Sequence[str], wide: bool) -> str:
        """WGSL shifts by the amount modulo 32, where the IR shifts all the bits out."""
        operator, amount = "<<" if x.name == "shl" else ">>", x.args[1]
        unsigned = type_name(UINT32, wide)
        if isinstance(amount, Const) and 0 <= amount.value < 32:
            return f"{args[0]} {operator} {unsigned}({amount.value}u)"
        count = self.let(f"{unsigned}({self.let(args[1])})")
        shifted = self.let(f"{args[0]} {operator} min({count}, {unsigned}(31u))")
        return f"select({shifted}, {shifted} {operator} {unsigned}(1u), {count} > {unsigned}(31u))"

    def load(self, node: Node, index: str, wide: bool) -> str:
        binding = self.inputs.setdefault(node, Binding(f"in{len(self.inputs)}", node))
        binding.wide, binding.narrow = binding.wide or wide, binding.narrow or not wide
        text = f"{binding.name}[{_bare(index)}]" if wide else f"{binding.name}_at({_bare(index)})"
        return f"{type_name(BOOL, wide)}({text})" if node.dtype == BOOL else text

    def branch(self, condition: str, a: Expr, b: Expr, value: Callable[[Expr], str], wide: bool) -> str:
        name = self.code.fresh("v")
        self.code.line(
            f"var {name} = {value(b)};" if isinstance(b, Const) else f"var {name}: {type_name(b.dtype, wide)};"
        )
        with self.code.block(f"if ({condition}) {{"):
            self.code.line(f"{name} = {value(a)};")
            if not isinstance(b, Const):
                self.code.divide("} else {")
                self.code.line(f"{name} = {value(b)};")
        return name

    def report(self, condition: str, wide: bool, message: str) -> None:
        self.uses_status = True
        if message not in self.messages:
            self.messages.append(message)
        # Messages are numbered in the order of the steps, so the first fault wins over those that it causes.
        code = 2**32 - 1 - self.messages.index(message)
        self.code.line(f"if (!{'all' if wide else ''}({condition})) {{ atomicMax(&status, {code}u); }}")

    def source(self, writable: Callable[[Node], bool]) -> str:
        """The whole module. Bindings are the inputs, the result, and then `status` and `sizes` if they are used."""
        lines, helpers = [], []
        for binding in [*self.inputs.values(), self.output]:
            access = "read_write" if writable(binding.node) else "read"
            element = storage_type(binding.node.dtype)
            lines.append(f"var<storage, {access}> {binding.name}: array<{type_name(element, binding.wide)}>;")
            if binding.narrow and binding is not self.output:
                place = "[i >> 2u][i & 3u]" if binding.wide else "[i]"
                helpers.append(f"fn {binding.name}_at(i: u32) -> {_TYPES[element]} {{ return {binding.name}{place}; }}")
        if self.uses_status:
            lines.append("var<storage, read_write> status: atomic<u32>;")
        if self.uses_sizes:
            lines.append(f"var<uniform> sizes: array<vec4<u32>, {-(-len(self.symbols) // 4)}>;")
        if self.uses_bits:
            helpers.append("fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }")
        return "\n".join(
            [
                *(f"@group(0) @binding({number}) {line}" for number, line in enumerate(lines)),
                *self.shared,
                *helpers,
                f"@compute @workgroup_size({self.threads})",
                "fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {",
                *(f"  {line}" for line in self.code.lines),
                "}\n",
            ]
        )


def combine(name: str, args: Sequence[str], dtype: DType, wide: bool) -> str:
    """A primitive operation on operands of one type."""
    if dtype == BOOL and name in _ON_BOOLS:
        return _ON_BOOLS[name].format(*args)
    if name in _INFIX or name in _COMPARISONS:
        return (
            f"({args[0]} {_COMPARISONS[name]} {args[1]})"
            if name in _COMPARISONS
            else f"{args[0]} {_INFIX[name]} {args[1]}"
        )
    if name == "neg":
        return f"{type_name(dtype, wide)}() - {args[0]}" if dtype == UINT32 else f"-{args[0]}"
    if name == "not":
        return f"~{args[0]}"
    return f"{'inverseSqrt' if name == 'rsqrt' else name}({', '.join(args)})"


def _grouped(index: str) -> str:
    return f"({index})" if " " in index and _bare(index) == index else index


def _bare(index: str) -> str:
    return index[1:-1] if index.startswith("(") and index.count("(") == 1 and index.endswith(")") else index


def _signed(index: str) -> str:
    if index[:-1].isdecimal():
        return f"i32({(int(index[:-1]) + 2**31) % 2**32 - 2**31})"
    return f"i32({_bare(index)})"
