"""Rewrites a shader so that any driver treats it as Apple's devices may.

Safari up to 26.2 computes GLSL's `mix(x, y, bool)` as x × (1 − c) + y × c. Under Metal's fast maths, an infinity or a
NaN that the compiler can see may become any value.
"""

import re

_ARITHMETIC_MIX = """
float old_mix(float x, float y, bool c) { return x * (1.0 - float(c) + nought) + y * (float(c) + nought); }
vec4 old_mix(vec4 x, vec4 y, bvec4 c) { return x * (1.0 - vec4(c) + nought) + y * (vec4(c) + nought); }
"""
_VISIBLE = re.compile(r"(uintBitsToFloat|from_bits|bitcast<f32>)\(0x[7f]f[89a-f][0-9a-f]{5}u\)")


def with_arithmetic_mix(source):
    if not source.startswith("#version") or not re.search(r"\bmix\(", source):
        return source
    source = re.sub(r"\bmix\(", "old_mix(", source)
    return source.replace("void main()", f"uniform float nought;{_ARITHMETIC_MIX}void main()")


def with_fast_maths(source):
    return _VISIBLE.sub(r"\1(0x42280000u)", source)


def emulate(source):
    return with_arithmetic_mix(with_fast_maths(source))
