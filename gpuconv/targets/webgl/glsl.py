"""How expressions are spelled in GLSL ES 3.00.

Every texture holds unsigned integers, and floats are their bits. Those formats need no extension, keep
int32 exact, and never touch NaN or denormals. Booleans are 0u and 1u, because `bvec` has no operators.

Safari compiles for Metal with fast maths, which may drop whatever a constant infinity or NaN touches. Up to 26.2 its
`mix` is arithmetic too, so that the side not chosen leaks. Hence choices are made on the bits.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from gpuconv.codegen.braces import INFIX, QUICK, BraceEmitter, bare
from gpuconv.ir.dtypes import BOOL, FLOAT32, INT32, UINT32, DType
from gpuconv.ir.expr import Const, Op
from gpuconv.ir.nodes import Node

VERSION = "#version 300 es\n"
_TYPES = {FLOAT32: ("float", "vec4"), INT32: ("int", "ivec4"), UINT32: ("uint", "uvec4"), BOOL: ("uint", "uvec4")}
_COMPARISONS = {"eq": ("==", "equal"), "lt": ("<", "lessThan"), "le": ("<=", "lessThanEqual")}
_FUNCTIONS = {"rsqrt": "inversesqrt", "round": "roundEven", **QUICK}
_PICK = (
    "{0} pick({1} c, {0} a, {0} b) "
    "{{ return uintBitsToFloat(floatBitsToUint(a) & (0u - c) | floatBitsToUint(b) & (c - 1u)); }}"
)


class Glsl(BraceEmitter):
    def __init__(self, symbols: Sequence[str], width: int, channels: Callable[[Node], int]) -> None:
        super().__init__(symbols)
        self.width, self.channels = width, channels
        self.inputs: dict[Node, str] = {}
        self.uses_bits = False

    def type_name(self, dtype: DType, wide: bool) -> str:
        return _TYPES[dtype][wide]

    def declare(self, name: str, text: str, depth: int, dtype: DType, wide: bool) -> None:
        self.code.line(f"{self.type_name(dtype, wide)} {name} = {text};", depth)

    def mutable(self, stem: str, text: str | None, dtype: DType, wide: bool) -> str:
        name = self.code.fresh(stem)
        self.code.line(f"{self.type_name(dtype, wide)} {name}{f' = {text}' if text else ''};")
        return name

    def counted(self, counter: str, count: str) -> AbstractContextManager[None]:
        return self.code.block(f"for (uint {counter} = 0u; {counter} < {count}; {counter}++) {{")

    def test(self, condition: str) -> str:
        return f"{condition} != 0u"

    def is_negative(self, index: str) -> str:
        return f"uint({self.signed(index)} < 0)"

    def literal(self, x: Const) -> str:
        if x.dtype in (BOOL, UINT32):
            return f"{int(x.value)}u"
        if x.dtype == INT32:
            return str(x.value) if x.value >= 0 else f"int({int(x.value) % 2**32}u)"
        number = np.float32(x.value)
        if number == 0 or 1e-37 < abs(number) < 1e38:
            return f"({number!s})" if np.signbit(number) else str(number)
        self.uses_bits = True
        return f"uintBitsToFloat({int(number.view(np.uint32)):#x}u ^ zero)"

    def operation(self, x: Op, args: Sequence[str], wide: bool) -> str:
        name, dtype, target = x.name, x.args[-1].dtype, self.type_name(x.dtype, wide)
        truth = "bvec4" if wide else "bool"
        if name == "cast":
            return f"{target}({truth}({args[0]}))" if x.dtype == BOOL else f"{target}({args[0]})"
        if name == "bitcast":
            return self.from_bits(self.to_bits(args[0], dtype, wide), x.dtype, wide)
        if name == "select" and dtype == FLOAT32:
            return f"pick({', '.join(args)})"
        if name == "select":
            return f"{args[2]} + ({args[1]} - {args[2]}) * {target}({args[0]})"
        if name in _COMPARISONS:
            operator, function = _COMPARISONS[name]
            return f"uvec4({function}({args[0]}, {args[1]}))" if wide else f"uint({args[0]} {operator} {args[1]})"
        if name in ("shl", "shr"):
            return f"{args[0]} {'<<' if name == 'shl' else '>>'} {args[1]}"
        if name in INFIX:
            return f"{args[0]} {'|' if (name, dtype) == ('add', BOOL) else INFIX[name]} {args[1]}"
        if name == "not":
            return f"{args[0]} ^ 1u" if dtype == BOOL else f"~{args[0]}"
        if name in ("neg", "abs") and (name == "neg" or dtype == UINT32):
            return f"-{args[0]}" if name == "neg" else args[0]
        if name == "abs" and dtype == INT32:  # NVIDIA's compiler loses an abs whose result is only stored
            return f"({args[0]} ^ ({args[0]} >> 31)) - ({args[0]} >> 31)"
        return f"{_FUNCTIONS.get(name, name)}({', '.join(args)})"

    def to_bits(self, text: str, dtype: DType, wide: bool) -> str:
        return f"floatBitsToUint({text})" if dtype == FLOAT32 else f"{self.type_name(UINT32, wide)}({text})"

    def from_bits(self, text: str, dtype: DType, wide: bool) -> str:
        return f"uintBitsToFloat({text})" if dtype == FLOAT32 else f"{self.type_name(dtype, wide)}({text})"

    def load(self, node: Node, index: str, wide: bool) -> str:
        name = self.inputs.setdefault(node, f"in{len(self.inputs)}")
        return self.from_bits(f"{name}_{'four' if wide else 'one'}({bare(index)})", node.dtype, wide)

    def report(self, condition: str, wide: bool, message: str) -> None:
        raise AssertionError("layout turns checks into reductions on this target")

    def source(self, result: str) -> str:
        """All but the version line. `places` holds the first texel of each input and of the output, then a count."""
        count = len(self.inputs)
        lines = [
            "precision highp float;",
            "precision highp int;",
            "precision highp usampler2D;",
            f"uniform uint places[{count + 2}];",
        ]
        if self.uses_sizes:
            lines.append(f"uniform uvec4 sizes[{-(-len(self.symbols) // 4)}];")
        lines.append(f"ivec2 at(uint i) {{ return ivec2(i & {self.width - 1}u, i >> {self.width.bit_length() - 1}); }}")
        body = "\n".join(f"  {line}" for line in self.code.lines)
        if self.uses_bits:
            lines.append("uniform uint zero;  // never set, but the compiler cannot know that")
        if "pick(" in body:
            lines += (_PICK.format(*types) for types in zip(_TYPES[FLOAT32], _TYPES[BOOL]))
        for number, (node, name) in enumerate(self.inputs.items()):
            lines.append(f"uniform usampler2D {name};")
            fetch = f"texelFetch({name}, at(places[{number}] + {{}}), 0)"
            if self.channels(node) == 4:
                one, four = fetch.format("(i >> 2)") + "[i & 3u]", fetch.format("i")
            else:
                one, four = (
                    fetch.format("i") + ".x",
                    f"uvec4({', '.join(fetch.format(f'4u * i + {n}u') + '.x' for n in range(4))})",
                )
            for kind, suffix, value in ("uint", "one", one), ("uvec4", "four", four):
                if f"{name}_{suffix}(" in body:
                    lines.append(f"{kind} {name}_{suffix}(uint i) {{ return {value}; }}")
        return "\n".join(
            [
                *lines,
                "out uvec4 result;",
                "void main() {",
                f"  uint texel = uint(gl_FragCoord.y) * {self.width}u + uint(gl_FragCoord.x) - places[{count}];",
                f"  if (texel >= places[{count + 1}]) discard;  // the rest of these rows belongs to other tensors",
                *["  if (isnan(gl_FragCoord.z)) discard;  // this call turns Safari's fast maths off"] * self.uses_bits,
                body,
                f"  result = {result};",
                "}\n",
            ]
        )
