import re

import numpy as np
import pytest

from gpuconv.errors import UsageError
from gpuconv.wgsl import reflect

MAIN = "@compute @workgroup_size(1) fn main() { _ = x; }"
RICH = """
enable f16,;
requires readonly_and_writeonly_storage_textures;
diagnostic(off, derivative_uniformity);
/* outer /* @compute fn hidden() {} */ still a comment // */
@compute @workgroup_size(WIDTH, SIZE.y / 2,)
fn step(@builtin(global_invocation_id) id: vec3<u32>,) { for (var i = 0; i < 2; i++) { move_it(id.x); } }
fn move_it(i: u32) { ρ[i].at += params.pull[0].xyz; atomicAdd(&moved, 1u); tile[0] = first(); }
fn first() -> f32 { return table[0][1].x; }
@group(1) @binding(BASE + 1) var<storage, read_write,> ρ: Particles;
@binding(0) @group(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> moved: atomic<u32>;
@group(0) @binding(1) var<storage> table: array<array<vec2<f32>, 1 << 2>>;
@group(2) @binding(0) var unused: texture_storage_2d<rgba8unorm, write>;
var<workgroup> tile: array<f32, WIDTH>;
alias Particles = array<Particle,>;
struct Particle { at: vec3f, @size(8) mass: f16, };
struct Params { pull: array<vec4f, BASE>, @align(32) turn: mat3x3h }
@id(3) override WIDTH: u32 = 2 * SIZE.x;
const SIZE: vec2<u32>= vec2(4, 6);
const BASE = 0x2;
const_assert BASE < 3;
@fragment fn paint() -> @location(0) vec4f { return vec4f(1.e0, .5, 0x1p-2f, 1.); }
"""


def type_of(text, rest=""):
    return reflect(f"@group(0) @binding(0) var<storage> x: {text};\n{rest}\n{MAIN}").bindings[0].type


def test_a_module_that_uses_most_of_the_syntax():
    entry = reflect(RICH)
    assert (entry.name, entry.workgroup_size, entry.enables) == ("step", (8, 3, 1), {"f16"})
    assert [(b.name, b.group, b.binding, b.access, b.type.size) for b in entry.bindings] == [
        ("params", 0, 0, "uniform", 64),
        ("table", 0, 1, "read", 32),
        ("moved", 0, 2, "write", 4),
        ("ρ", 1, 3, "write", 32),
    ]


@pytest.mark.parametrize(
    ("text", "align", "size"),
    [
        *[("f16", 2, 2), ("atomic<i32>", 4, 4), ("vec2h", 4, 4), ("vec3<f16>", 8, 6), ("vec3u", 16, 12)],
        *[("mat2x2f", 8, 16), ("mat3x2h", 4, 12), ("mat2x3f", 16, 32), ("mat3x3h", 8, 24), ("mat4x3f", 16, 64)],
        *[("array<vec3f, 3>", 16, 48), ("array<vec3f>", 16, 16), ("A", 8, 24), ("Tail", 16, 32)],
    ],
)
def test_alignment_and_size(text, align, size):
    found = type_of(text, "struct A { u: f32, v: f32, w: vec2f, x: f32 } struct Tail { a: vec4f, b: array<u32> }")
    assert (found.align, found.size) == (align, size)


def test_types_compare_by_layout():
    one = type_of("array<P>", "struct P { a: vec3f, b: atomic<u32> }")
    same = type_of("L", "alias L = array<Q>; struct Q { a: vec3<f32>, b: u32 }")
    assert len({one, same}) == 1
    assert one != type_of("array<P>", "struct P { a: vec3f, @align(16) b: u32 }")
    assert type_of("vec4f") != type_of("array<f32, 4>")
    assert one.scalar is None
    assert type_of("P", "struct P { a: vec3h, b: array<f16> }").scalar == np.float16


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        *[("1 + 2 * 3", 7), ("20 - 5 - 3", 12), ("-7 / 2 + 10", 7), ("-7 % 4 + 10", 7), ("(64 >> 2u) | 1", 17)],
        *[("~0u >> 28", 15), ("0x1f", 31), ("0xAu", 10), ("u32(ceil(f32(N) / 4))", 3), ("i32(2.9)", 2)],
        *[("max(N, 3) + min(1, 2)", 11), ("select(1, 2, N < 11 && true)", 2), ("clamp(N, 1, 4)", 4)],
        *[("V.zy.x", 3), ("V[1]", 2), ("vec3u(5).b", 5), ("array<u32, 2>(6, 7)[1]", 7), ("Pair(4, 9).b", 9)],
        *[("countTrailingZeros(64u)", 6), ("u32(F / 2 * 4)", 10), ("Index(6)", 6), ("u32(-1i) >> 30", 3)],
    ],
)
def test_constant_expressions(expression, value):
    rest = "const N = 10u; const V = vec3(1, vec2(2, 3)); const F: f32 = 5; struct Pair { a: i32, b: i32 }"
    source = f"@compute @workgroup_size({expression}) fn main() {{}} alias Index = u32; {rest}"
    assert reflect(source).workgroup_size == (value, 1, 1)


@pytest.mark.parametrize(
    ("body", "used"),
    [
        ("let x = 1; _ = x;", False),
        ("var<function> x: i32; x++;", False),
        ("var s: S; s.x = 1; _ = s . x;", False),
        ("shadowed(1);", False),
        ("for (var x = 0; x < 2; x++) { _ = x; }", False),
        ("loop { let x = 1; continuing { break if x > 0; } }", False),
        ("// x\n/* x */", False),
        ("let uses = 1; _ = uses;", False),
        ("let x = x;", True),
        ("{ let x = 1; } _ = x;", True),
        ("_ = x; let x = 1;", True),
        ("for (var x = 0; x < 2; x++) { } _ = x;", True),
        ("switch 1 { case 1: { const x = 1; } default { _ = &x; } }", True),
        ("let x = 1; if false { uses(); }", True),
    ],
)
def test_static_use(body, used):
    source = f"""
        @group(0) @binding(0) var<storage> x: i32;
        struct S {{ x: i32 }}
        fn shadowed(x: i32) {{ _ = x; }}
        fn uses() {{ _ = x; }}
        @compute @workgroup_size(1) fn other() {{ uses(); }}
        @compute @workgroup_size(1) fn main() {{ {body} }}
    """
    assert [binding.name for binding in reflect(source, "main").bindings] == ["x"] * used


BOUND = "@group(0) @binding(0) var"


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        (f"{BOUND} x: texture_2d<f32>;", "cannot bind a texture_2d"),
        (f"{BOUND} x: sampler;", "cannot bind a sampler"),
        (f"{BOUND}<storage> x: array<bool>;", "cannot hold bool"),
        (f"{BOUND}<uniform> x: array<vec4f>;", "a uniform needs a fixed size"),
        (f"{BOUND}<storage> x: Nothing;", "'Nothing' is not a type"),
        (f"{BOUND}<storage> x: array<f32, 1 / 0>;", "not a valid constant expression"),
        (f"{BOUND}<storage> x: array<f32, 2.5>;", "must be an integer"),
        (f"{BOUND}<storage> x: array<f32, 1 - 1>;", "at least 1, not 0"),
        (f"{BOUND}<storage> x: array<f32, 1 << 40>;", "over 4 GiB"),
        (f"{BOUND}<storage> x: array<f32, N>; override N: u32;", "'N' needs a value"),
        (f"{BOUND}<storage> x: array<f32, N>; const N = M; const M = N;", "in terms of itself"),
        (f"{BOUND}<storage> x: S; struct S {{ a: array<S, 2> }}", "in terms of itself"),
        (f"{BOUND}<storage> x: A; alias A = array<A, 2>;", "refers to itself"),
        (f"{BOUND}<storage> x: S; struct S {{ a: array<f32>, b: f32 }}", "must be the last member"),
        (f"{BOUND}<storage> x: S; struct S {{ @size(8) a: vec3f }}", "@size must be at least 12"),
        (f"{BOUND}<storage> x: S; struct S {{ @align(12) a: f32 }}", "power of two"),
        (f"{BOUND}<storage, write> x: f32;", "must be <uniform>, <storage> or <storage, read_write>"),
        (
            f"{BOUND}<storage> x: S; struct S {{ a: f32, b: I }} struct I {{ @align(16) c: f32 }}",
            "put @align(16) on the member 'b'",
        ),
        (
            f"{BOUND}<uniform> x: S; struct S {{ a: mat2x2f, b: I }} struct I {{ c: mat4x2f }}",
            "two-row matrix inside the uniform's member 'b'",
        ),
        ("@group(0) var<storage> x: f32;", "needs @binding"),
        ("struct S { a: f32; }", "expected ',', found ';'"),
        ("fn f() { (] }", "expected ')' to close line 2"),
        ("fn main() {}", "already declared on line 1"),
        ("#include <x>", "'#' is not WGSL"),
        ("/* /* */", "never closed"),
    ],
)
def test_errors_give_the_line(second_line, message):
    with pytest.raises(UsageError, match=f"^line [12] .*{re.escape(message)}") as caught:
        reflect(f"{MAIN}\n{second_line}")
    assert str(caught.value).startswith("line 1" if message == "refers to itself" else "line 2")


@pytest.mark.parametrize(
    ("source", "entry", "message"),
    [
        ("", None, "no entry point; mark a function"),
        (MAIN, "mian", "no entry point 'mian'; choose from 'main'"),
        (MAIN + MAIN.replace("main", "second"), None, "name one: choose from 'main', 'second'"),
        (MAIN + "\nfn helper() {}", "helper", "line 2 .* not a function marked @compute"),
        ("@compute fn main() {}", None, "line 1 .* needs a @workgroup_size"),
        (MAIN.encode(), None, "WGSL text, not bytes"),
    ],
)
def test_choosing_an_entry_point(source, entry, message):
    with pytest.raises(UsageError, match=message):
        reflect(source, entry)


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        ("array<" * 5000 + "f32" + ", 1>" * 5000, ""),
        ("array<f32, N>", "const N = " + "(" * 5000 + "1" + ")" * 5000 + ";"),
        ("array<f32, N>", "const N = " + "9" * 9000 + ";"),
        ("array<f32, 1 << (1 << 60)>", ""),
        ("S0", "".join(f"struct S{n} {{ a: S{n + 1}, b: S{n + 1} }}" for n in range(60)) + "alias S60 = f32;"),
        ("array<f32, C0>", "".join(f"const C{n} = array(C{n + 1}, C{n + 1});" for n in range(60)) + "const C60 = 1;"),
    ],
    ids=range(6),
)
def test_what_would_explode_is_refused(text, rest):
    with pytest.raises(UsageError):
        type_of(text, rest)


@pytest.mark.parametrize("rounds", [1000, pytest.param(40_000, marks=pytest.mark.sweep)])
def test_damaged_text_gives_an_entry_or_a_usage_error(random, rounds):
    pieces = re.findall(r"\w+|\s+|.", RICH)
    spare = [*pieces, "select(", "array(", "bitcast<u32>(", "vec3(", "Params(", "1e99", "0x", ".x", "[", "\0", "!", "~"]
    refused = 0
    for _ in range(rounds):
        damaged = list(pieces)
        for at in random.integers(len(pieces), size=random.integers(1, 3)):
            old, new = damaged[at], spare[random.integers(len(spare))]
            damaged[at] = ["", new, old + new][random.integers(3)]
        try:
            reflect("".join(damaged))
        except UsageError:
            refused += 1
    assert 0 < refused < rounds
