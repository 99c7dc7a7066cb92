"""Two custom operators: gpuconv convert model.onnx --plugin examples/plugin.py"""

import gpuconv
from gpuconv.plugins import ops


@gpuconv.operator("Snake")
def snake(x, *, alpha=1.0):
    """For every target. It fuses with its neighbours, as a built-in operator does."""
    return x + ops.sin(alpha * x) ** 2 / alpha


# For WebGPU. `share` is the node's attribute, and `count` is the number of elements in the result.
gpuconv.wgsl_operator(
    "Blend",
    """
    struct Params { count: u32, share: f32 }
    @group(0) @binding(0) var<storage> a: array<f32>;
    @group(0) @binding(1) var<storage> b: array<f32>;
    @group(0) @binding(2) var<storage, read_write> result: array<f32>;
    @group(0) @binding(3) var<uniform> params: Params;

    @compute @workgroup_size(256)
    fn blend(@builtin(global_invocation_id) id: vec3<u32>) {
        if (id.x < params.count) {
            result[id.x] = mix(a[id.x], b[id.x], params.share);
        }
    }
    """,
)
