@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@compute @workgroup_size(1) fn twice(@builtin(global_invocation_id) id: vec3<u32>) { data[id.x] *= 2.0; }
