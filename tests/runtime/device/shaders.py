SCALE = """
struct Params { gain: f32, origin: vec3<f32> }
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@group(0) @binding(1) var<uniform> params: Params;
@compute @workgroup_size(64) fn scale(@builtin(global_invocation_id) id: vec3<u32>) {
    if (id.x < arrayLength(&data)) { data[id.x] = data[id.x] * params.gain + params.origin.z; }
}
"""


def each(body, a="f32", out="f32", header=""):
    """`out[i]` from `a[i]`. The bindings leave gaps, and lie in two groups."""
    return f"""{header}
@group(0) @binding(3) var<storage> a: array<{a}>;
@group(2) @binding(1) var<storage, read_write> out: array<{out}>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
    let i = id.x;
    if (i < arrayLength(&out)) {{ {body} }}
}}"""


def times(gain, plus=0):
    return {"gain": gain, "origin": (7, 8, plus)}
