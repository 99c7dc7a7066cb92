"""How expressions are spelled in WebAssembly's text format.

Locals stay bare names until `function` wraps them. A scalar boolean is 0 or 1, and a vector one is a mask.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import numpy as np

from gpuconv.codegen import maths
from gpuconv.codegen.emitter import Emitter
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL, FLOAT32, UINT32, DType
from gpuconv.ir.expr import Const, Expr, Load, Op
from gpuconv.ir.index import Index, Symbol, Var
from gpuconv.ir.lanes import LANE, LANE_VAR, is_vector, offset_of
from gpuconv.ir.nodes import Node

STATUS, SIZES, CONSTANTS, TABLES = 0, 256, 1024, 1 << 16  # addresses in the first part of memory
LINE = 64  # bytes of the processor's cache
_NAME = re.compile(r"(?<= )([a-z_]+\d+)(?=[ )])")
_MULTIPLY_ADD = re.compile(r"\(madd ([^|]+)\|([^|]+)\|([^|]+)\|\)")
_DOT = re.compile(r"\(dot ([^|]+)\|([^|]+)\|\)")
_PLAIN = {"round": "nearest", "shl": "shl", "eq": "eq", "add": "add", "sub": "sub", "mul": "mul"}
_PLAIN |= {"fmin": "min", "fmax": "max"}


@dataclass
class Module:
    """What the kernels of one plan share."""

    symbols: Sequence[str]
    messages: list[str] = field(default_factory=list)
    constants: dict[int, int] = field(default_factory=dict)  # the address of a vector of each 32-bit pattern


def spell_relaxed(text: str, relaxed: bool) -> str:
    """Kernels write `madd` and `dot`, for which relaxed SIMD has one instruction each, and plain SIMD takes several."""
    if relaxed:
        madd, dot = r"(f32x4.relaxed_madd \1\2\3)", r"(i16x8.relaxed_dot_i8x16_i7x16_s \1\2)"
    else:
        odd = "(i16x8.mul (i16x8.shr_s {} (i32.const 8)) (i16x8.shr_u {} (i32.const 8)))".format
        even = odd(r"(i16x8.shl \1 (i32.const 8))", r"(i16x8.shl \2 (i32.const 8))")
        madd, dot = r"(f32x4.add (f32x4.mul \1\2)\3)", "(i16x8.add " + even + odd(r"\1", r"\2") + ")"
    return _DOT.sub(dot, _MULTIPLY_ADD.sub(madd, text))


class Wat(Emitter):
    replacements = maths.FOR_WASM

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module = module
        self.locals: dict[str, str] = {}
        self.pointers: dict[Node, Var] = {}

    def pointer(self, name: str) -> Var:
        """A parameter that holds an address. As a variable of the index algebra, it is hoisted like any other."""
        var = Var(name, 1 << 31)
        self._depths[var] = 0
        return var

    def address(self, node: Node, offset: Index) -> str:
        """The operands of a load or a store. A constant part becomes the instruction's own offset."""
        if node not in self.pointers:
            self.pointers[node] = self.pointer(f"in{len(self.pointers)}")
        constant = dict(ix.terms(offset)).get((), 0)
        constant = constant if constant > 0 and ix.low(offset - constant) >= 0 else 0
        return f"offset={4 * constant} {self.index(self.pointers[node].index + (offset - constant) * 4)}"

    def write(self, node: Node, offset: Index, text: str, wide: bool) -> None:
        self.code.line(f"({'v128' if wide else _scalar(node.dtype)}.store {self.address(node, offset)} {text})")

    def function(self, parameters: Sequence[str]) -> str:
        """The signature and the body, without the name."""
        signature = " ".join(f"(param ${name} i32)" for name in parameters)
        declared = " ".join(f"(local ${name} {kind})" for name, kind in self.locals.items())
        body = "\n".join(f"  {line}" for line in self.code.lines)
        return f"{signature}\n  {declared}\n" + _NAME.sub(r"(local.get $\1)", body)

    def declare(self, name: str, text: str, depth: int, dtype: DType, wide: bool) -> None:
        self.locals[name] = "v128" if wide else _scalar(dtype)
        self.code.line(f"(local.set ${name} {text})", depth)

    def mutable(self, stem: str, text: str | None, dtype: DType, wide: bool) -> str:
        self.locals[name := self.code.fresh(stem)] = "v128" if wide else _scalar(dtype)
        if text:
            self.assign(name, text)
        return name

    def assign(self, name: str, text: str) -> None:
        self.code.line(f"(local.set ${name} {text})")

    def conditional(self, condition: str) -> AbstractContextManager[None]:
        return self.code.block(f"(if {condition} (then", "))")

    @contextmanager
    def counted(self, counter: str, count: str, start: str = "(i32.const 0)") -> Iterator[None]:
        self.declare(counter, start, self.code.depth, UINT32, False)
        more = f"(br_if ${counter} (i32.lt_u (local.tee ${counter} (i32.add {counter} (i32.const 1))) {count}))"
        with self.code.block(f"(if (i32.lt_u {counter} {count}) (then (loop ${counter}", f"{more})))"):
            yield

    def branch(self, condition: str, a: Expr, b: Expr, value: Callable[[Expr], str], wide: bool) -> str:
        name = self.mutable("v", None, b.dtype, wide)
        with self.conditional(condition):
            self.assign(name, value(a))
            self.code.divide(") (else")
            self.assign(name, value(b))
        return name

    def sum(self, terms: Sequence[tuple[str, int]]) -> str:
        text = ""
        for name, factor in terms:
            part = _i32(factor) if not name else name if factor == 1 else f"(i32.mul {name} {_i32(factor)})"
            text = f"(i32.add {text} {part})" if text else part
        return text or _i32(0)

    def times(self, factors: Sequence[str]) -> str:
        return factors[0] if len(factors) == 1 else f"(i32.mul {factors[0]} {self.times(factors[1:])})"

    def index_call(self, op: str, a: str, b: str, signed: bool) -> str:
        if op in ("min", "max"):
            return _extreme(op, a, b, signed)
        # A division that was hoisted out of an empty loop must not trap.
        divisor = b if b.startswith("(i32.const") else f"(i32.or {b} (i32.eqz {b}))"
        return f"(i32.{'div' if op == '//' else 'rem'}_u {a} {divisor})"

    def symbol(self, symbol: Symbol) -> str:
        return self.name_index(symbol_text(symbol, self.module.symbols), 0)

    def clamp_index(self, value: str, dtype: DType, last: str) -> str:
        return _extreme("min", value if dtype == UINT32 else _extreme("max", value, _i32(0), True), last, False)

    def is_negative(self, index: str) -> str:
        return f"(i32.shr_u {index} (i32.const 31))"

    def from_index(self, index: str, dtype: DType) -> str:
        return f"(f32.convert_i32_s {index})" if dtype == FLOAT32 else index

    def literal(self, x: Const) -> str:
        if x.dtype != FLOAT32:
            return _i32(int(x.value))
        return f"(f32.const {float(x.value).hex() if np.isfinite(x.value) else x.value})"

    def vector(self, x: Expr) -> str:
        if is_vector(x):
            return self.value(x)
        if isinstance(x, Const):  # engines build a vector constant in several steps, so a load is quicker
            bits = -int(x.value) if x.dtype == BOOL else int(np.asarray(x.value, x.dtype).view(np.int32))
            pool = self.module.constants
            if not bits or (bits not in pool and CONSTANTS + 16 * len(pool) >= TABLES):
                return f"(v128.const i32x4 {bits} {bits} {bits} {bits})"
            return f"(v128.load (i32.const {pool.setdefault(bits, CONSTANTS + 16 * len(pool))}))"
        if isinstance(x, Load) and x.dtype != BOOL and 0 not in x.node.shape and not self.code.recall(x):
            text = f"(v128.load32_splat {self.address(x.node, offset_of(x))})"
        else:
            text = self.pack([self.value(x)], x.dtype)
        return self.code.recall((x, LANE)) or self.code.remember((x, LANE), self.let(text, x.dtype, True))

    def pack(self, lanes: Sequence[str], dtype: DType) -> str:
        shape = _vector(dtype)
        text = f"({shape}.splat {lanes[0]})"
        for number, lane in enumerate(lanes[1:], 1):
            text = f"({shape}.replace_lane {number} {text} {lane})"
        return f"(i32x4.neg {text})" if dtype == BOOL else text

    def extract(self, vector: str, lane: int, dtype: DType) -> str:
        text = f"({_vector(dtype)}.extract_lane {lane} {vector})"
        return f"(i32.and {text} (i32.const 1))" if dtype == BOOL else text

    def across(self, op: str, vector: Expr) -> Expr:
        """The four lanes, combined."""
        for lanes in (2, 3, 0, 1), (1, 0, 3, 2):
            vector = self.snapshot(self.vector(vector), vector.dtype, True)
            vector = Expr.apply(op, vector, self._shuffled(vector, vector, lanes))
        return self.snapshot(self.extract(self.vector(vector), 0, vector.dtype), vector.dtype, False)

    def across_each(self, op: str, vectors: Sequence[Expr]) -> Expr:
        """A vector of what `across` gives for four."""

        def pair(a: Expr, b: Expr, *picks: Sequence[int]) -> Expr:
            return Expr.apply(op, *(self._shuffled(a, b, lanes) for lanes in picks))

        low, high = (pair(a, b, (0, 4, 1, 5), (2, 6, 3, 7)) for a, b in (vectors[:2], vectors[2:]))
        return pair(low, high, (0, 1, 4, 5), (2, 3, 6, 7))

    def _shuffled(self, a: Expr, b: Expr, lanes: Sequence[int]) -> Expr:
        picks = " ".join(str(4 * lane + byte) for lane in lanes for byte in range(4))
        return self.snapshot(f"(i8x16.shuffle {picks} {self.vector(a)} {self.vector(b)})", a.dtype, True)

    def is_scalar_only(self, x: Op) -> bool:
        return (x.name == "div" and x.dtype != FLOAT32) or (x.name in ("shl", "shr") and is_vector(x.args[1]))

    def _spell(self, x: Expr, wide: bool) -> str:
        if isinstance(x, Load):  # vectors need no alignment here
            start = offset_of(x) - LANE if wide else offset_of(x)
            if LANE_VAR not in ix.variables(start):
                text = f"({'v128' if wide else _scalar(x.dtype)}.load {self.address(x.node, start)})"
                return f"(i32x4.neg {text})" if wide and x.dtype == BOOL else text
        if wide and isinstance(x, Op) and x.name == "add" and x.dtype == FLOAT32:
            for product, term in x.args[::-1], x.args:
                if (
                    isinstance(product, Op)
                    and product.name == "mul"
                    and is_vector(product)
                    and not self.code.recall(product)
                ):
                    return f"(madd {' | '.join(self.vector(part) for part in (*product.args, term))} |)"
        if wide and isinstance(x, Op) and x.name in ("shl", "shr") and not self.is_scalar_only(x):
            return self.operation(x, [self.vector(x.args[0]), self.value(x.args[1])], True)
        return super()._spell(x, wide)

    def load(self, node: Node, index: str, wide: bool) -> str:
        raise AssertionError("loads are spelled with their addresses")

    def operation(self, x: Op, args: Sequence[str], wide: bool) -> str:
        name, dtype = x.name, x.args[-1].dtype
        shape, operands = _vector(dtype) if wide else _scalar(dtype), " ".join(args)
        sign = "" if dtype == FLOAT32 else "_u" if dtype in (UINT32, BOOL) else "_s"
        if name in ("cast", "bitcast"):
            return _convert(args[0], dtype, x.dtype, wide, name == "bitcast")
        if name == "select":
            return f"({'v128.bitselect' if wide else 'select'} {args[1]} {args[2]} {args[0]})"
        if dtype == BOOL:
            name = {"add": "or", "max": "or", "mul": "and", "min": "and"}.get(name, name)
        if name in ("and", "or", "xor"):
            return f"({'v128' if wide else 'i32'}.{name} {operands})"
        if name == "not":
            return f"(v128.not {operands})" if wide else f"(i32.xor {operands} {_i32(1 if dtype == BOOL else -1)})"
        if name in ("lt", "le", "shr"):
            return f"({shape}.{name}{sign} {operands})"
        if wide and dtype == FLOAT32 and name in ("min", "max", "fmin", "fmax"):
            # min and max take many instructions on x86. pmin and pmax take one, but keep only the first operand's NaN.
            quick = f"(f32x4.p{name[-3:]} {operands})"
            enough = name.startswith("f") or isinstance(x.args[1], Const)
            return quick if enough else f"(v128.or {quick} (f32x4.ne {args[1]} {args[1]}))"
        if dtype == FLOAT32 or name in _PLAIN:
            return f"({shape}.{_PLAIN.get(name, name)} {operands})"
        if name in ("min", "max"):
            return f"(i32x4.{name}{sign} {operands})" if wide else _extreme(name, args[0], args[1], sign == "_s")
        if name == "div":
            return _divide(args[0], args[1], sign)
        if name == "abs" and dtype == UINT32:
            return operands
        negated = f"(i32.sub (i32.const 0) {operands})"
        return (
            f"(i32x4.{name} {operands})"
            if wide
            else negated
            if name == "neg"
            else _extreme("max", operands, negated, True)
        )

    def report(self, condition: str, wide: bool, message: str) -> None:
        code, word = _i32(self.status_code(self.module.messages, message)), _i32(STATUS)
        failed = f"(i32.eqz {f'(i32x4.all_true {condition})' if wide else condition})"
        self.code.line(f"(if {failed} (then (i32.store {word} {_extreme('max', f'(i32.load {word})', code, False)})))")


def symbol_text(symbol: Symbol, symbols: Sequence[str]) -> str:
    text = f"(i32.load {_i32(SIZES + 4 * symbols.index(symbol.name))})"
    return text if symbol.step == 1 else f"(i32.div_u {text} {_i32(symbol.step)})"


def _i32(value: int) -> str:
    return f"(i32.const {(value + 2**31) % 2**32 - 2**31})"


def _scalar(dtype: DType) -> str:
    return "f32" if dtype == FLOAT32 else "i32"


def _vector(dtype: DType) -> str:
    return f"{_scalar(dtype)}x4"


def _extreme(op: str, a: str, b: str, signed: bool) -> str:
    return f"(select {a} {b} (i32.{'lt' if op == 'min' else 'gt'}_{'s' if signed else 'u'} {a} {b}))"


def _divide(a: str, b: str, sign: str) -> str:
    """Dividing by zero, or the least integer by −1, would trap."""
    if sign == "_u":
        return f"(i32.div_u {a} (i32.or {b} (i32.eqz {b})))"
    small = f"(i32.le_u (i32.add {b} (i32.const 1)) (i32.const 1))"
    return f"(select (i32.mul {a} {b}) (i32.div_s {a} (select (i32.const 1) {b} {small})) {small})"


def _convert(text: str, source: DType, target: DType, wide: bool, bits: bool) -> str:
    shape, wanted = (_vector(dtype) if wide else _scalar(dtype) for dtype in (source, target))
    if bits:
        return text if wide or shape == wanted else f"({wanted}.reinterpret_{shape} {text})"
    if target == BOOL:
        return f"({shape}.ne {text} {'(v128.const i32x4 0 0 0 0)' if wide else f'({shape}.const 0)'})"
    text = f"(i32x4.neg {text})" if wide and source == BOOL else text
    if shape == wanted:
        return text
    sign = "u" if UINT32 in (source, target) else "s"
    return f"({wanted}.{'convert' if target == FLOAT32 else 'trunc_sat'}_{shape}_{sign} {text})"
