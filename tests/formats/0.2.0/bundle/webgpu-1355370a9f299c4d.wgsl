// map_1 []; tile: 128 threads
// fuses: choose
// in0: [] input negate
@group(0) @binding(0) var<storage, read> in0: array<u32>;
@group(0) @binding(1) var<storage, read_write> result: array<i32>;
fn in0_at(i: u32) -> u32 { return in0[i]; }
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let thread0 = invocation;
  let v0 = i32(thread0 - 1u) < 0;
  if (v0) {
    let v1 = bool(in0_at(0u));
    let v2 = i32(v1);
    result[0u] = v2;
  }
}

// matmul_1 [1, 1, 128], K = 64; tile: matrix x vector, 64 columns, K in 8 slices of 4
// fuses: dense
// in0: [1, 64] input x
// in1: [1, 32, 16, 4] weights
enable subgroups;
@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> in1: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read_write> result: array<vec4<f32>>;
var<workgroup> sums: array<array<vec4<f32>, 128>, 1>;
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32, @builtin(subgroup_size) lanes: u32) {
  let group0 = workgroup.x;
  let thread0 = invocation;
  let at1 = group0;
  var total0 = vec4<f32>(0.0f);
  let ix0 = thread0 % 8u;
  let ix2 = thread0 / 8u;
  let ix3 = (ix0 + ix2 * 16u + at1 * 256u);
  for (var n0 = 0u; n0 < 2u + workgroup.z; n0++) {
    let step0 = n0;
    let ix1 = (ix0 + step0 * 8u);
    let v0 = in0[ix1];
    let v1 = total0;
    let ix4 = (ix3 + step0 * 8u);
    let v2 = in1[ix4];
    let v3 = v2 << vec4<u32>(15u);
    let v4 = v3 & vec4<u32>(8355840u);
    let v5 = v4 | vec4<u32>(1132462080u);
    let v6 = bitcast<vec4<f32>>(v5);
    let v7 = vec4<f32>(v0.x) * v6;
    let v8 = v2 << vec4<u32>(7u);
    let v9 = v8 & vec4<u32>(8355840u);
    let v10 = v9 | vec4<u32>(1132462080u);
    let v11 = bitcast<vec4<f32>>(v10);
    let v12 = vec4<f32>(v0.y) * v11;
    let v13 = v7 + v12;
    let v14 = v2 >> vec4<u32>(1u);
    let v15 = v14 & vec4<u32>(8355840u);
    let v16 = v15 | vec4<u32>(1132462080u);
    let v17 = bitcast<vec4<f32>>(v16);
    let v18 = vec4<f32>(v0.z) * v17;
    let v19 = v13 + v18;
    let v20 = v2 >> vec4<u32>(9u);
    let v21 = v20 & vec4<u32>(8355840u);
    let v22 = v21 | vec4<u32>(1132462080u);
    let v23 = bitcast<vec4<f32>>(v22);
    let v24 = vec4<f32>(v0.w) * v23;
    let v25 = v19 + v24;
    let v26 = v0.x + v0.y;
    let v27 = v26 + v0.z;
    let v28 = v27 + v0.w;
    let v29 = v28 * 383.0f;
    let v30 = v25 - vec4<f32>(v29);
    let v31 = v30 * vec4<f32>(0.01f);
    let v32 = v1 + v31;
    total0 = v32;
  }
  let v0 = subgroupShuffleXor(total0, 1u);
  let v1 = total0;
  let v2 = v1 + v0;
  total0 = v2;
  let v3 = subgroupShuffleXor(total0, 2u);
  let v4 = total0;
  let v5 = v4 + v3;
  total0 = v5;
  if (4u < lanes) {
    let v6 = subgroupShuffleXor(total0, 4u);
    let v7 = total0;
    let v8 = v7 + v6;
    total0 = v8;
  }
  let ix1 = (ix0 + ix2 * 8u);
  sums[0u][ix1] = total0;
  workgroupBarrier();
  let v6 = i32(thread0 - 16u) < 0;
  let ix5 = at1 * 16u;
  if (v6) {
    let item0 = thread0;
    let ix4 = item0 * 8u;
    let v7 = sums[0u][ix4];
    var total1 = v7;
    let v8 = max(lanes / 1u, 1u);
    for (var other = v8; other < 8u; other += v8) {
      let part0 = other;
      let ix5 = (ix4 + part0);
      total1 += sums[0u][ix5];
    }
    let v9 = total1;
    let ix6 = (ix5 + item0);
    result[ix6] = v9;
  }
}

// map_2 [seen + 1, 128]; tile: 128 threads
// 3 steps share this kernel; the names here are the first one's
// fuses: append
// in0: [12, 128] variable past
// in1: [1, 1, 128] dense
@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> in1: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> result: array<vec4<f32>>;
@group(0) @binding(3) var<uniform> sizes: array<vec4<u32>, 1>;
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let group0 = workgroup.x;
  let thread0 = invocation;
  let ix0 = sizes[0].y;
  let ix1 = (group0 * 128u + thread0 - ix0 * 32u);
  let v0 = i32(ix1 - 32u) < 0;
  let ix2 = (group0 * 128u + thread0);
  let ix3 = (0u - ix0);
  if (v0) {
    let item0 = ix2;
    let ix4 = item0 / 32u;
    let ix5 = (ix3 + ix4);
    let v1 = i32(ix5) < 0;
    var v2: vec4<f32>;
    let ix6 = item0 % 32u;
    if (v1) {
      let v3 = in0[item0];
      v2 = v3;
    } else {
      let v3 = in1[ix6];
      v2 = v3;
    }
    result[item0] = v2;
  }
}

// reduce_1 [128]; tile: 32 rows x 2 threads, read across the rows
// 2 steps share this kernel; the names here are the first one's
// fuses: recall, mix
// in0: [seen + 1, 128] append
// in1: [1, 1, 128] dense
@group(0) @binding(0) var<storage, read_write> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> in1: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> result: array<vec4<f32>>;
@group(0) @binding(3) var<uniform> sizes: array<vec4<u32>, 1>;
var<workgroup> partial_float32: array<vec4<f32>, 64>;
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let thread0 = invocation;
  var total0 = vec4<f32>(0.0f);
  let ix0 = sizes[0].y;
  let ix1 = ix0 / 4u;
  let ix2 = thread0 / 32u;
  let ix6 = thread0 % 32u;
  let ix9 = (ix2 - ix0);
  for (var n0 = 0u; n0 < (ix1 + 1u) + workgroup.z; n0++) {
    let step0 = n0;
    let ix3 = (ix2 + step0 * 4u);
    let ix4 = min(ix3, ix0);
    let unit0 = ix4;
    let ix5 = min((ix3 + 2u), ix0);
    let unit1 = ix5;
    let ix7 = (ix6 + unit0 * 32u);
    let v0 = in0[ix7];
    let ix8 = (ix6 + unit1 * 32u);
    let v1 = in0[ix8];
    let v2 = total0;
    let ix10 = (ix9 + step0 * 4u);
    let v3 = i32(ix10 - 1u) < 0;
    var v4 = vec4<f32>(0.0f);
    if (v3) {
      v4 = v0;
    }
    let v5 = v2 + v4;
    let v6 = i32(ix10 + 1u) < 0;
    var v7 = vec4<f32>(0.0f);
    if (v6) {
      v7 = v1;
    }
    let v8 = v5 + v7;
    total0 = v8;
  }
  let v0 = total0;
  partial_float32[thread0] = v0;
  workgroupBarrier();
  let ix3 = (thread0 - ix2 * 32u);
  let v1 = partial_float32[ix3];
  let v2 = partial_float32[(ix3 + 32u)];
  let v3 = v1 + v2;
  let v5 = i32(ix2 - 1u) < 0;
  if (v5) {
    let v6 = in1[ix6];
    let v8 = f32(i32(ix0 + 1u));
    let v9 = v3 / vec4<f32>(v8);
    let v10 = v6 * v9;
    result[ix6] = v10;
  }
}

// reduce_2 [1]; tile: 4 rows x 32 threads, read along the rows
// 2 steps share this kernel; the names here are the first one's
// fuses: pool
// in0: [1, 128] mix
enable subgroups;
@group(0) @binding(0) var<storage, read_write> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> result: array<f32>;
var<workgroup> partial_float32: array<f32, 128>;
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32, @builtin(subgroup_size) lanes: u32) {
  let thread0 = invocation;
  var total0 = vec4<f32>(0.0f);
  let ix0 = thread0 % 32u;
  let v0 = in0[ix0];
  let v1 = total0;
  let v2 = v1 + v0;
  total0 = v2;
  let v3 = total0;
  let v4 = v3.x + v3.y;
  let v5 = v4 + v3.z;
  let v6 = v5 + v3.w;
  var total1 = v6;
  let v7 = subgroupShuffleXor(total1, 1u);
  let v8 = total1;
  let v9 = v8 + v7;
  total1 = v9;
  let v10 = subgroupShuffleXor(total1, 2u);
  let v11 = total1;
  let v12 = v11 + v10;
  total1 = v12;
  if (4u < lanes) {
    let v13 = subgroupShuffleXor(total1, 4u);
    let v14 = total1;
    let v15 = v14 + v13;
    total1 = v15;
  }
  if (8u < lanes) {
    let v13 = subgroupShuffleXor(total1, 8u);
    let v14 = total1;
    let v15 = v14 + v13;
    total1 = v15;
  }
  if (16u < lanes) {
    let v13 = subgroupShuffleXor(total1, 16u);
    let v14 = total1;
    let v15 = v14 + v13;
    total1 = v15;
  }
  let ix1 = (thread0 - ix0);
  if (lanes < 32u) {
    partial_float32[thread0] = total1;
    workgroupBarrier();
    total1 = partial_float32[ix1];
    for (var other = lanes; other < 32u; other += lanes) {
      let v13 = partial_float32[ix1 + other];
      let v14 = total1;
      let v15 = v14 + v13;
      total1 = v15;
    }
  }
  let v13 = total1;
  let ix2 = thread0 / 32u;
  let v14 = i32(ix2 - 1u) < 0;
  let v15 = i32(ix0 - 1u) < 0;
  let v16 = v14 & v15;
  if (v16) {
    let v17 = v13 / 128.0f;
    result[0u] = v17;
  }
}

// map_3 [1]; tile: 128 threads
// fuses: a
// in0: [1] pool
@group(0) @binding(0) var<storage, read_write> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> result: array<f32>;
fn in0_at(i: u32) -> f32 { return in0[i]; }
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let thread0 = invocation;
  let v0 = i32(thread0 - 1u) < 0;
  if (v0) {
    let v1 = in0_at(0u);
    let v2 = -v1;
    result[0u] = v2;
  }
}

// map_4 [1]; tile: 128 threads
// fuses: b
// in0: [1] pool
@group(0) @binding(0) var<storage, read_write> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> result: array<f32>;
fn in0_at(i: u32) -> f32 { return in0[i]; }
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let thread0 = invocation;
  let v0 = i32(thread0 - 1u) < 0;
  if (v0) {
    let v1 = in0_at(0u);
    let v2 = sqrt(v1);
    result[0u] = v2;
  }
}

// map_5 [1]; tile: 128 threads
// fuses: choose
// in0: [4] variable choose
@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> result: array<f32>;
fn in0_at(i: u32) -> f32 { return in0[i]; }
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let thread0 = invocation;
  let v0 = i32(thread0 - 1u) < 0;
  if (v0) {
    let v1 = in0_at(0u);
    result[0u] = v1;
  }
}

// map_6 [seen + 1, 128]; tile: 128 threads
// fuses: append
// in0: [seen + 1, 128] append
@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> result: array<vec4<f32>>;
@group(0) @binding(2) var<uniform> sizes: array<vec4<u32>, 1>;
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let group0 = workgroup.x;
  let thread0 = invocation;
  let ix0 = sizes[0].y;
  let ix1 = (group0 * 128u + thread0 - ix0 * 32u);
  let v0 = i32(ix1 - 32u) < 0;
  let ix2 = (group0 * 128u + thread0);
  if (v0) {
    let item0 = ix2;
    let v1 = in0[item0];
    result[item0] = v1;
  }
}

