"""The spelling that WGSL and GLSL share: infix arithmetic on unsigned indices, and blocks in braces."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from gpuconv.codegen import maths
from gpuconv.codegen.emitter import Emitter
from gpuconv.ir.dtypes import INT32, UINT32, DType
from gpuconv.ir.expr import Const, Expr
from gpuconv.ir.index import Symbol

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
QUICK = {"fmin": "min", "fmax": "max", "fexp": "exp", "flog": "log"}


class BraceEmitter(Emitter):
    replacements = maths.FOR_SHADERS

    def __init__(self, symbols: Sequence[str]) -> None:
        super().__init__()
        self.symbols = list(symbols)
        self.uses_sizes = False

    @abstractmethod
    def type_name(self, dtype: DType, wide: bool) -> str: ...

    @abstractmethod
    def test(self, condition: str) -> str:
        """A boolean value as the condition of an `if`."""

    def assign(self, name: str, text: str) -> None:
        self.code.line(f"{name} = {text};")

    def conditional(self, condition: str) -> AbstractContextManager[None]:
        return self.code.block(f"if ({self.test(condition)}) {{")

    def branch(self, condition: str, a: Expr, b: Expr, value: Callable[[Expr], str], wide: bool) -> str:
        name = self.mutable("v", value(b) if isinstance(b, Const) else None, b.dtype, wide)
        with self.conditional(condition):
            self.assign(name, value(a))
            if not isinstance(b, Const):
                self.code.divide("} else {")
                self.assign(name, value(b))
        return name

    def sum(self, terms: Sequence[tuple[str, int]]) -> str:
        if len(terms) == 1 and not terms[0][0]:
            return f"{terms[0][1] % 2**32}u"
        text = ""
        for name, factor in sorted(terms, key=lambda term: term[1] < 0):
            size = f"{abs(factor) % 2**32}u"
            part = size if not name else name if abs(factor) == 1 else f"{name} * {size}"
            text = (f"{text} + {part}" if text else part) if factor > 0 else f"{text or '0u'} - {part}"
        return f"({text})" if len(terms) > 1 or text.startswith("0u") else text or "0u"

    def times(self, factors: Sequence[str]) -> str:
        return " * ".join(factors)

    def index_call(self, op: str, a: str, b: str, signed: bool) -> str:
        if op in ("//", "%"):
            return f"{_grouped(a)} {op[0]} {_grouped(b)}"
        if signed:
            return f"{self.type_name(UINT32, False)}({op}({self.signed(a)}, {self.signed(b)}))"
        return f"{op}({a}, {b})"

    def symbol(self, symbol: Symbol) -> str:
        self.uses_sizes = True
        number = self.symbols.index(symbol.name)
        text = f"sizes[{number // 4}].{'xyzw'[number % 4]}"
        return self.name_index(text if symbol.step == 1 else f"{text} / {symbol.step}u", 0)

    def clamp_index(self, value: str, dtype: DType, last: str) -> str:
        return f"min({value if dtype == UINT32 else f'{self.type_name(UINT32, False)}(max({value}, 0))'}, {last})"

    def from_index(self, index: str, dtype: DType) -> str:
        return self.signed(index) if dtype == INT32 else f"{self.type_name(dtype, False)}({self.signed(index)})"

    def signed(self, index: str) -> str:
        number = (int(index[:-1]) + 2**31) % 2**32 - 2**31 if index[:-1].isdecimal() else bare(index)
        return f"{self.type_name(INT32, False)}({number})"

    def pack(self, lanes: Sequence[str], dtype: DType) -> str:
        return f"{self.type_name(dtype, True)}({', '.join(lanes)})"

    def extract(self, vector: str, lane: int, dtype: DType) -> str:
        return f"{vector}.{'xyzw'[lane]}"


def bare(index: str) -> str:
    """Without the parentheses around a whole sum."""
    return index[1:-1] if index.startswith("(") and index.count("(") == 1 and index.endswith(")") else index


def _grouped(index: str) -> str:
    return f"({index})" if " " in index and bare(index) == index else index
