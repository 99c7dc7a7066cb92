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

// matmul_1 [1, rows, 128], K = 64; tile: 16x16x64, 4x4 a thread, K in 8 slices
// fuses: unpack, dense
// in0: [rows, 64] input x
// in1: [1, 64, 32] weights
@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> in1: array<u32>;
@group(0) @binding(2) var<storage, read_write> result: array<vec4<f32>>;
@group(0) @binding(3) var<uniform> sizes: array<vec4<u32>, 1>;
var<workgroup> tile: array<vec4<f32>, 528>;
fn in1_at(i: u32) -> u32 { return in1[i]; }
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let group0 = workgroup.x;
  let thread0 = invocation;
  let tile_column0 = group0;
  var sum0_0 = vec4<f32>();
  var sum1_0 = vec4<f32>();
  var sum2_0 = vec4<f32>();
  var sum3_0 = vec4<f32>();
  var next_a0: vec4<f32>;
  var next_a1: vec4<f32>;
  var next_b0: vec4<f32>;
  var next_b1: vec4<f32>;
  let ix0 = thread0 / 16u;
  let ix1 = sizes[0].x;
  let ix2 = min(ix0, (ix1 - 1u));
  let row0 = ix2;
  let row1 = (ix1 - 1u);
  let ix3 = thread0 % 16u;
  let ix4 = (ix3 + row0 * 16u);
  let v0 = in0[ix4];
  next_a0 = v0;
  let ix5 = (ix3 + row1 * 16u);
  let v1 = in0[ix5];
  next_a1 = v1;
  let ix6 = thread0 % 4u;
  let ix7 = thread0 / 4u;
  let ix8 = (ix6 + ix7 * 32u + tile_column0 * 4u);
  let v2 = in1_at(ix8);
  let v3 = v2 >> u32(0u);
  let v4 = vec4<u32>(24u, 16u, 8u, 0u);
  let v5 = vec4<u32>(16777216u, 65536u, 256u, 1u);
  let v6 = vec4<u32>(v3) * v5;
  let v7 = v6 >> vec4<u32>(24u);
  let v8 = bitcast<vec4<i32>>(v7);
  let v9 = v8 + vec4<i32>(i32(-127));
  let v10 = vec4<f32>(v9);
  let v11 = v10 * vec4<f32>(0.01f);
  next_b0 = v11;
  let v12 = in1_at(ix8 + 1024u);
  let v13 = v12 >> u32(0u);
  let v14 = vec4<u32>(v13) * v5;
  let v15 = v14 >> vec4<u32>(24u);
  let v16 = bitcast<vec4<i32>>(v15);
  let v17 = v16 + vec4<i32>(i32(-127));
  let v18 = vec4<f32>(v17);
  let v19 = v18 * vec4<f32>(0.01f);
  next_b1 = v19;
  let ix9 = (ix3 + ix0 * 17u);
  tile[ix9] = next_a0;
  tile[(ix9 + 136u)] = next_a1;
  tile[(thread0 + 272u)] = next_b0;
  tile[(thread0 + 400u)] = next_b1;
  workgroupBarrier();
  let ix10 = ix7 % 4u;
  let ix11 = (ix10 * 17u + ix0 * 2u);
  let v20 = tile[ix11];
  let v21 = tile[(ix11 + 68u)];
  let v22 = tile[(ix11 + 136u)];
  let v23 = tile[(ix11 + 204u)];
  let ix12 = (ix6 + ix0 * 32u);
  let v24 = tile[(ix12 + 272u)];
  sum0_0 = fma(vec4(v20.x), v24, sum0_0);
  sum1_0 = fma(vec4(v21.x), v24, sum1_0);
  sum2_0 = fma(vec4(v22.x), v24, sum2_0);
  sum3_0 = fma(vec4(v23.x), v24, sum3_0);
  let v25 = tile[(ix12 + 276u)];
  sum0_0 = fma(vec4(v20.y), v25, sum0_0);
  sum1_0 = fma(vec4(v21.y), v25, sum1_0);
  sum2_0 = fma(vec4(v22.y), v25, sum2_0);
  sum3_0 = fma(vec4(v23.y), v25, sum3_0);
  let v26 = tile[(ix12 + 280u)];
  sum0_0 = fma(vec4(v20.z), v26, sum0_0);
  sum1_0 = fma(vec4(v21.z), v26, sum1_0);
  sum2_0 = fma(vec4(v22.z), v26, sum2_0);
  sum3_0 = fma(vec4(v23.z), v26, sum3_0);
  let v27 = tile[(ix12 + 284u)];
  sum0_0 = fma(vec4(v20.w), v27, sum0_0);
  sum1_0 = fma(vec4(v21.w), v27, sum1_0);
  sum2_0 = fma(vec4(v22.w), v27, sum2_0);
  sum3_0 = fma(vec4(v23.w), v27, sum3_0);
  let v28 = tile[(ix11 + 1u)];
  let v29 = tile[(ix11 + 69u)];
  let v30 = tile[(ix11 + 137u)];
  let v31 = tile[(ix11 + 205u)];
  let v32 = tile[(ix12 + 288u)];
  sum0_0 = fma(vec4(v28.x), v32, sum0_0);
  sum1_0 = fma(vec4(v29.x), v32, sum1_0);
  sum2_0 = fma(vec4(v30.x), v32, sum2_0);
  sum3_0 = fma(vec4(v31.x), v32, sum3_0);
  let v33 = tile[(ix12 + 292u)];
  sum0_0 = fma(vec4(v28.y), v33, sum0_0);
  sum1_0 = fma(vec4(v29.y), v33, sum1_0);
  sum2_0 = fma(vec4(v30.y), v33, sum2_0);
  sum3_0 = fma(vec4(v31.y), v33, sum3_0);
  let v34 = tile[(ix12 + 296u)];
  sum0_0 = fma(vec4(v28.z), v34, sum0_0);
  sum1_0 = fma(vec4(v29.z), v34, sum1_0);
  sum2_0 = fma(vec4(v30.z), v34, sum2_0);
  sum3_0 = fma(vec4(v31.z), v34, sum3_0);
  let v35 = tile[(ix12 + 300u)];
  sum0_0 = fma(vec4(v28.w), v35, sum0_0);
  sum1_0 = fma(vec4(v29.w), v35, sum1_0);
  sum2_0 = fma(vec4(v30.w), v35, sum2_0);
  sum3_0 = fma(vec4(v31.w), v35, sum3_0);
  workgroupBarrier();
  let ix13 = (ix10 * 4u + ix6 + ix0 * 64u);
  tile[ix13] = sum0_0;
  tile[(ix13 + 16u)] = sum1_0;
  tile[(ix13 + 32u)] = sum2_0;
  tile[(ix13 + 48u)] = sum3_0;
  workgroupBarrier();
  let v36 = i32(thread0 - 64u) < 0;
  let ix14 = (0u - ix1);
  let ix20 = tile_column0 * 4u;
  if (v36) {
    let item0 = thread0;
    let ix15 = item0 / 4u;
    let ix16 = ix15 % 4u;
    let ix17 = item0 / 16u;
    let ix18 = (ix14 + ix16 + ix17 * 4u);
    let v37 = i32(ix18) < 0;
    let ix19 = (ix16 + ix17 * 4u);
    let ix21 = item0 % 4u;
    let ix22 = (ix20 + ix21);
    if (v37) {
      let row2 = ix19;
      let v38 = tile[item0] + tile[(item0 + 64u)] + tile[(item0 + 128u)] + tile[(item0 + 192u)] + tile[(item0 + 256u)] + tile[(item0 + 320u)] + tile[(item0 + 384u)] + tile[(item0 + 448u)];
      let v39 = v38;
      let ix23 = (ix22 + row2 * 32u);
      result[ix23] = v39;
    }
  }
}

// map_2 [rows + seen, 128]; tile: 128 threads
// 3 steps share this kernel; the names here are the first one's
// fuses: append
// in0: [12, 128] variable past
// in1: [1, rows, 128] dense
@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> in1: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> result: array<vec4<f32>>;
@group(0) @binding(3) var<uniform> sizes: array<vec4<u32>, 1>;
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let group0 = workgroup.x;
  let thread0 = invocation;
  let ix0 = sizes[0].x;
  let ix1 = sizes[0].y;
  let ix2 = (group0 * 128u + thread0 - ix0 * 32u - ix1 * 32u);
  let v0 = i32(ix2) < 0;
  let ix3 = (group0 * 128u + thread0);
  let ix4 = (0u - ix1);
  let ix7 = (0u - ix1 * 32u);
  if (v0) {
    let item0 = ix3;
    let ix5 = item0 / 32u;
    let ix6 = (ix4 + ix5);
    let v1 = i32(ix6) < 0;
    var v2: vec4<f32>;
    let ix8 = (ix7 + item0);
    if (v1) {
      let v3 = in0[item0];
      v2 = v3;
    } else {
      let v4 = in1[ix8];
      v2 = v4;
    }
    let v5 = v2;
    result[item0] = v5;
  }
}

// reduce_1 [128]; tile: 32 rows x 2 threads, read across the rows
// 2 steps share this kernel; the names here are the first one's
// fuses: recall
// in0: [rows + seen, 128] append
@group(0) @binding(0) var<storage, read_write> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> result: array<vec4<f32>>;
@group(0) @binding(2) var<uniform> sizes: array<vec4<u32>, 1>;
var<workgroup> partial_float32: array<vec4<f32>, 64>;
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let thread0 = invocation;
  let ix0 = thread0 / 32u;
  let ix1 = sizes[0].x;
  let ix2 = sizes[0].y;
  let ix3 = (ix1 + ix2);
  let ix4 = min(ix0, (ix3 - 1u));
  let unit0 = ix4;
  let ix5 = min((ix0 + 2u), (ix3 - 1u));
  let unit1 = ix5;
  let ix6 = min((ix0 + 4u), (ix3 - 1u));
  let unit2 = ix6;
  let ix7 = min((ix0 + 6u), (ix3 - 1u));
  let unit3 = ix7;
  let ix8 = min((ix0 + 8u), (ix3 - 1u));
  let unit4 = ix8;
  let ix9 = min((ix0 + 10u), (ix3 - 1u));
  let unit5 = ix9;
  var total0 = vec4<f32>(0.0f);
  let ix10 = thread0 % 32u;
  let ix11 = (ix10 + unit0 * 32u);
  let v0 = in0[ix11];
  let v1 = v0;
  let ix12 = (ix10 + unit1 * 32u);
  let v2 = in0[ix12];
  let v3 = v2;
  let ix13 = (ix10 + unit2 * 32u);
  let v4 = in0[ix13];
  let v5 = v4;
  let ix14 = (ix10 + unit3 * 32u);
  let v6 = in0[ix14];
  let v7 = v6;
  let ix15 = (ix10 + unit4 * 32u);
  let v8 = in0[ix15];
  let v9 = v8;
  let ix16 = (ix10 + unit5 * 32u);
  let v10 = in0[ix16];
  let v11 = v10;
  let v12 = total0;
  let ix17 = (ix0 - ix1 - ix2);
  let v13 = i32(ix17) < 0;
  var v14 = vec4<f32>(0.0f);
  if (v13) {
    v14 = v1;
  }
  let v15 = v12 + v14;
  let v16 = i32(ix17 + 2u) < 0;
  var v17 = vec4<f32>(0.0f);
  if (v16) {
    v17 = v3;
  }
  let v18 = v15 + v17;
  let v19 = i32(ix17 + 4u) < 0;
  var v20 = vec4<f32>(0.0f);
  if (v19) {
    v20 = v5;
  }
  let v21 = v18 + v20;
  let v22 = i32(ix17 + 6u) < 0;
  var v23 = vec4<f32>(0.0f);
  if (v22) {
    v23 = v7;
  }
  let v24 = v21 + v23;
  let v25 = i32(ix17 + 8u) < 0;
  var v26 = vec4<f32>(0.0f);
  if (v25) {
    v26 = v9;
  }
  let v27 = v24 + v26;
  let v28 = i32(ix17 + 10u) < 0;
  var v29 = vec4<f32>(0.0f);
  if (v28) {
    v29 = v11;
  }
  let v30 = v27 + v29;
  total0 = v30;
  let v31 = total0;
  partial_float32[thread0] = v31;
  workgroupBarrier();
  let ix18 = (thread0 - ix0 * 32u);
  let v32 = partial_float32[ix18];
  let v33 = partial_float32[(ix18 + 32u)];
  let v34 = v32 + v33;
  let v35 = v34;
  let v36 = i32(ix0 - 1u) < 0;
  if (v36) {
    let v37 = f32(i32(ix3));
    let v38 = v35 / vec4<f32>(v37);
    let v39 = v38;
    result[ix10] = v39;
  }
}

// reduce_2 [rows]; tile: 4 rows x 32 threads, read along the rows
// 2 steps share this kernel; the names here are the first one's
// fuses: mix, pool
// in0: [1, rows, 128] dense
// in1: [1, 128] recall
@group(0) @binding(0) var<storage, read_write> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> in1: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;
@group(0) @binding(3) var<uniform> sizes: array<vec4<u32>, 1>;
var<workgroup> partial_float32: array<f32, 128>;
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let thread0 = invocation;
  let ix0 = thread0 / 32u;
  let ix1 = sizes[0].x;
  let ix2 = min(ix0, (ix1 - 1u));
  let row0 = ix2;
  var total0 = vec4<f32>(0.0f);
  let ix3 = thread0 % 32u;
  let ix4 = (ix3 + row0 * 32u);
  let v0 = in0[ix4];
  let v1 = in1[ix3];
  let v2 = v0 * v1;
  let v3 = v2;
  let v4 = total0;
  let v5 = v4 + v3;
  total0 = v5;
  let v6 = total0;
  let v7 = v6.x + v6.y;
  let v8 = v7 + v6.z;
  let v9 = v8 + v6.w;
  partial_float32[thread0] = v9;
  workgroupBarrier();
  let ix5 = thread0 % 16u;
  let ix6 = (thread0 - ix5);
  let v10 = partial_float32[ix6];
  let v11 = partial_float32[(ix6 + 1u)];
  let v12 = partial_float32[(ix6 + 2u)];
  let v13 = partial_float32[(ix6 + 3u)];
  let v14 = partial_float32[(ix6 + 4u)];
  let v15 = partial_float32[(ix6 + 5u)];
  let v16 = partial_float32[(ix6 + 6u)];
  let v17 = partial_float32[(ix6 + 7u)];
  let v18 = partial_float32[(ix6 + 8u)];
  let v19 = partial_float32[(ix6 + 9u)];
  let v20 = partial_float32[(ix6 + 10u)];
  let v21 = partial_float32[(ix6 + 11u)];
  let v22 = partial_float32[(ix6 + 12u)];
  let v23 = partial_float32[(ix6 + 13u)];
  let v24 = partial_float32[(ix6 + 14u)];
  let v25 = partial_float32[(ix6 + 15u)];
  let v26 = v10 + v11;
  let v27 = v26 + v12;
  let v28 = v27 + v13;
  let v29 = v28 + v14;
  let v30 = v29 + v15;
  let v31 = v30 + v16;
  let v32 = v31 + v17;
  let v33 = v32 + v18;
  let v34 = v33 + v19;
  let v35 = v34 + v20;
  let v36 = v35 + v21;
  let v37 = v36 + v22;
  let v38 = v37 + v23;
  let v39 = v38 + v24;
  let v40 = v39 + v25;
  let v41 = v40;
  workgroupBarrier();
  partial_float32[thread0] = v41;
  workgroupBarrier();
  let ix7 = thread0 / 16u;
  let ix8 = ix7 % 2u;
  let ix9 = (thread0 - ix8 * 16u);
  let v42 = partial_float32[ix9];
  let v43 = partial_float32[(ix9 + 16u)];
  let v44 = v42 + v43;
  let v45 = v44;
  let ix10 = (ix0 - ix1);
  let v46 = i32(ix10) < 0;
  let v47 = i32(ix3 - 1u) < 0;
  let v48 = v46 & v47;
  if (v48) {
    let v49 = v45 / 128.0f;
    result[row0] = v49;
  }
}

// map_3 [rows]; tile: 128 threads
// fuses: a
// in0: [rows] pool
@group(0) @binding(0) var<storage, read_write> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> result: array<f32>;
@group(0) @binding(2) var<uniform> sizes: array<vec4<u32>, 1>;
fn in0_at(i: u32) -> f32 { return in0[i]; }
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let thread0 = invocation;
  let ix0 = sizes[0].x;
  let ix1 = (thread0 - ix0);
  let v0 = i32(ix1) < 0;
  if (v0) {
    let item0 = thread0;
    let v1 = in0_at(item0);
    let v2 = -v1;
    result[item0] = v2;
  }
}

// map_4 [rows]; tile: 128 threads
// fuses: b
// in0: [rows] pool
@group(0) @binding(0) var<storage, read_write> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> result: array<f32>;
@group(0) @binding(2) var<uniform> sizes: array<vec4<u32>, 1>;
fn in0_at(i: u32) -> f32 { return in0[i]; }
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let thread0 = invocation;
  let ix0 = sizes[0].x;
  let ix1 = (thread0 - ix0);
  let v0 = i32(ix1) < 0;
  if (v0) {
    let item0 = thread0;
    let v1 = in0_at(item0);
    let v2 = sqrt(v1);
    result[item0] = v2;
  }
}

// map_5 [rows]; tile: 128 threads
// fuses: choose
// in0: [4] variable choose
@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> result: array<f32>;
@group(0) @binding(2) var<uniform> sizes: array<vec4<u32>, 1>;
fn in0_at(i: u32) -> f32 { return in0[i]; }
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let thread0 = invocation;
  let ix0 = sizes[0].x;
  let ix1 = (thread0 - ix0);
  let v0 = i32(ix1) < 0;
  if (v0) {
    let item0 = thread0;
    let v1 = in0_at(item0);
    result[item0] = v1;
  }
}

// map_6 [rows + seen, 128]; tile: 128 threads
// fuses: append
// in0: [rows + seen, 128] append
@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> result: array<vec4<f32>>;
@group(0) @binding(2) var<uniform> sizes: array<vec4<u32>, 1>;
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
  let group0 = workgroup.x;
  let thread0 = invocation;
  let ix0 = sizes[0].x;
  let ix1 = sizes[0].y;
  let ix2 = (group0 * 128u + thread0 - ix0 * 32u - ix1 * 32u);
  let v0 = i32(ix2) < 0;
  let ix3 = (group0 * 128u + thread0);
  if (v0) {
    let item0 = ix3;
    let v1 = in0[item0];
    let v2 = v1;
    result[item0] = v2;
  }
}

