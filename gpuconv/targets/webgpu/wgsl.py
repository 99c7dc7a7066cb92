"""How expressions are spelled in WGSL.

Browsers are stricter than wgpu. So every operation gets its own `let`, which settles precedence, and
infinities and NaN are made at run time, since they may not be constant expressions. Their bits are mixed with
`workgroup.z`, which is always 0: Metal's fast maths would drop a mask or a maximum whose constant it could see.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from gpuconv.codegen.braces import INFIX, QUICK, BraceEmitter
from gpuconv.ir.dtypes import BOOL, FLOAT32, INT32, UINT32, DType
from gpuconv.ir.expr import Const, Op

_TYPES = {FLOAT32: "f32", INT32: "i32", UINT32: "u32", BOOL: "bool"}
_COMPARISONS = {"eq": "==", "lt": "<", "le": "<="}
_FUNCTIONS = {"rsqrt": "inverseSqrt", **QUICK}
_ON_BOOLS = {"min": "{} & {}", "max": "{} | {}", "mul": "{} & {}", "add": "{} | {}", "xor": "{} != {}", "not": "!{}"}
_ON_BOOLS |= {"lt": "(!{}) & {}", "le": "(!{}) | {}"}


def type_name(dtype: DType, wide: bool) -> str:
    return f"vec4<{_TYPES[dtype]}>" if wide else _TYPES[dtype]


class Wgsl(BraceEmitter):
    def type_name(self, dtype: DType, wide: bool) -> str:
        return type_name(dtype, wide)

    def new_name(self, stem: str, depth: int) -> str:
        return self.code.local(stem, depth)

    def let(self, text: str, dtype: DType = FLOAT32, wide: bool = True) -> str:
        return text if text[:1] == "v" and text[1:].isdigit() else super().let(text, dtype, wide)  # a constant already

    def declare(self, name: str, text: str, depth: int, dtype: DType, wide: bool) -> None:
        self.code.line(f"let {name} = {text};", depth)

    def mutable(self, stem: str, text: str | None, dtype: DType, wide: bool) -> str:
        name = self.code.fresh(stem)
        self.code.line(f"var {name} = {text};" if text else f"var {name}: {type_name(dtype, wide)};")
        return name

    def counted(self, counter: str, count: str) -> AbstractContextManager[None]:
        return self.code.block(f"for (var {counter} = 0u; {counter} < {count}; {counter}++) {{")

    def test(self, condition: str) -> str:
        return condition

    def is_negative(self, index: str) -> str:
        return f"{self.signed(index)} < 0"

    def literal(self, x: Const) -> str:
        if x.dtype == BOOL:
            return str(x.value).lower()
        if x.dtype != FLOAT32:
            return f"{x.value}u" if x.dtype == UINT32 else f"{x.value}i" if x.value >= 0 else f"i32({x.value})"
        number = np.float32(x.value)
        if number == 0 or 1e-37 < abs(number) < 1e38:
            return f"({number!s}f)" if np.signbit(number) else f"{number!s}f"
        return f"bitcast<f32>({int(number.view(np.uint32)):#x}u ^ workgroup.z)"

    def operation(self, x: Op, args: Sequence[str], wide: bool) -> str:
        name, dtype, target = x.name, x.args[-1].dtype, type_name(x.dtype, wide)
        if name in ("cast", "bitcast"):
            return f"{target}({args[0]})" if name == "cast" else f"bitcast<{target}>({args[0]})"
        if name == "select":
            return f"select({args[2]}, {args[1]}, {args[0]})"
        if name in ("shl", "shr"):
            return self._shift(x, args, wide)
        if name == "div" and isinstance(x.args[1], Const) and x.args[1].value == 0:
            return f"{args[0]} / {self.let(args[1])}"  # dividing by a literal zero does not compile
        if dtype == BOOL and name in _ON_BOOLS:
            return _ON_BOOLS[name].format(*args)
        if name in INFIX:
            return f"{args[0]} {INFIX[name]} {args[1]}"
        if name in _COMPARISONS:
            return f"({args[0]} {_COMPARISONS[name]} {args[1]})"
        if name == "neg":
            return f"{target}() - {args[0]}" if dtype == UINT32 else f"-{args[0]}"
        if name == "not":
            return f"~{args[0]}"
        return f"{_FUNCTIONS.get(name, name)}({', '.join(args)})"

    def _shift(self, x: Op, args: Sequence[str], wide: bool) -> str:
        operator, amount = "<<" if x.name == "shl" else ">>", x.args[1]
        count = f"{int(amount.value) % 32}u" if isinstance(amount, Const) else args[1]
        return f"{args[0]} {operator} {type_name(UINT32, wide)}({count})"
