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

// matmul_1 [1, rows, 128], K = 64; tile: matrix x vector, 64 columns, K in 8 slices of 4
// fuses: dense
// in0: [rows, 64] input x
// in1: [1, 32, 16, 4] weights
enable subgroups;
@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> in1: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read_write> result: array<vec4<f32>>;
@group(0) @binding(3) var<uniform> sizes: array<vec4<u32>, 1>;
var<workgroup> sums: array<array<vec4<f32>, 128>, 4>;
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32, @builtin(subgroup_size) lanes: u32) {
  let group0 = workgroup.x;
  let thread0 = invocation;
  let at1 = group0;
  let ix0 = sizes[0].x;
  let ix1 = min(1u, (ix0 - 1u));
  let row0 = ix1;
  let ix2 = min(2u, (ix0 - 1u));
  let row1 = ix2;
  let row2 = (ix0 - 1u);
  var total0 = vec4<f32>(0.0f);
  var total1 = vec4<f32>(0.0f);
  var total2 = vec4<f32>(0.0f);
  var total3 = vec4<f32>(0.0f);
  let ix3 = thread0 % 8u;
  let ix5 = (ix3 + row0 * 16u);
  let ix7 = (ix3 + row1 * 16u);
  let ix9 = (ix3 + row2 * 16u);
  let ix11 = thread0 / 8u;
  let ix12 = (ix3 + ix11 * 16u + at1 * 256u);
  for (var n0 = 0u; n0 < 2u; n0++) {
    let step0 = n0;
    let ix4 = (ix3 + step0 * 8u);
    let v0 = in0[ix4];
    let ix6 = (ix5 + step0 * 8u);
    let v1 = in0[ix6];
    let ix8 = (ix7 + step0 * 8u);
    let v2 = in0[ix8];
    let ix10 = (ix9 + step0 * 8u);
    let v3 = in0[ix10];
    let v4 = total0;
    let ix13 = (ix12 + step0 * 8u);
    let v5 = in1[ix13];
    let v6 = v5 << vec4<u32>(15u);
    let v7 = v6 & vec4<u32>(8355840u);
    let v8 = v7 | vec4<u32>(1132462080u);
    let v9 = bitcast<vec4<f32>>(v8);
    let v10 = vec4<f32>(v0.x) * v9;
    let v11 = v5 << vec4<u32>(7u);
    let v12 = v11 & vec4<u32>(8355840u);
    let v13 = v12 | vec4<u32>(1132462080u);
    let v14 = bitcast<vec4<f32>>(v13);
    let v15 = vec4<f32>(v0.y) * v14;
    let v16 = v10 + v15;
    let v17 = v5 >> vec4<u32>(1u);
    let v18 = v17 & vec4<u32>(8355840u);
    let v19 = v18 | vec4<u32>(1132462080u);
    let v20 = bitcast<vec4<f32>>(v19);
    let v21 = vec4<f32>(v0.z) * v20;
    let v22 = v16 + v21;
    let v23 = v5 >> vec4<u32>(9u);
    let v24 = v23 & vec4<u32>(8355840u);
    let v25 = v24 | vec4<u32>(1132462080u);
    let v26 = bitcast<vec4<f32>>(v25);
    let v27 = vec4<f32>(v0.w) * v26;
    let v28 = v22 + v27;
    let v29 = v0.x + v0.y;
    let v30 = v29 + v0.z;
    let v31 = v30 + v0.w;
    let v32 = v31 * 383.0f;
    let v33 = v28 - vec4<f32>(v32);
    let v34 = v33 * vec4<f32>(0.01f);
    let v35 = v4 + v34;
    total0 = v35;
    let v36 = total1;
    let v37 = vec4<f32>(v1.x) * v9;
    let v38 = vec4<f32>(v1.y) * v14;
    let v39 = v37 + v38;
    let v40 = vec4<f32>(v1.z) * v20;
    let v41 = v39 + v40;
    let v42 = vec4<f32>(v1.w) * v26;
    let v43 = v41 + v42;
    let v44 = v1.x + v1.y;
    let v45 = v44 + v1.z;
    let v46 = v45 + v1.w;
    let v47 = v46 * 383.0f;
    let v48 = v43 - vec4<f32>(v47);
    let v49 = v48 * vec4<f32>(0.01f);
    let v50 = v36 + v49;
    total1 = v50;
    let v51 = total2;
    let v52 = vec4<f32>(v2.x) * v9;
    let v53 = vec4<f32>(v2.y) * v14;
    let v54 = v52 + v53;
    let v55 = vec4<f32>(v2.z) * v20;
    let v56 = v54 + v55;
    let v57 = vec4<f32>(v2.w) * v26;
    let v58 = v56 + v57;
    let v59 = v2.x + v2.y;
    let v60 = v59 + v2.z;
    let v61 = v60 + v2.w;
    let v62 = v61 * 383.0f;
    let v63 = v58 - vec4<f32>(v62);
    let v64 = v63 * vec4<f32>(0.01f);
    let v65 = v51 + v64;
    total2 = v65;
    let v66 = total3;
    let v67 = vec4<f32>(v3.x) * v9;
    let v68 = vec4<f32>(v3.y) * v14;
    let v69 = v67 + v68;
    let v70 = vec4<f32>(v3.z) * v20;
    let v71 = v69 + v70;
    let v72 = vec4<f32>(v3.w) * v26;
    let v73 = v71 + v72;
    let v74 = v3.x + v3.y;
    let v75 = v74 + v3.z;
    let v76 = v75 + v3.w;
    let v77 = v76 * 383.0f;
    let v78 = v73 - vec4<f32>(v77);
    let v79 = v78 * vec4<f32>(0.01f);
    let v80 = v66 + v79;
    total3 = v80;
  }
  let v0 = subgroupShuffleXor(total0, 1u);
  let v1 = total0;
  let v2 = v1 + v0;
  total0 = v2;
  let v3 = subgroupShuffleXor(total1, 1u);
  let v4 = total1;
  let v5 = v4 + v3;
  total1 = v5;
  let v6 = subgroupShuffleXor(total2, 1u);
  let v7 = total2;
  let v8 = v7 + v6;
  total2 = v8;
  let v9 = subgroupShuffleXor(total3, 1u);
  let v10 = total3;
  let v11 = v10 + v9;
  total3 = v11;
  let v12 = subgroupShuffleXor(total0, 2u);
  let v13 = total0;
  let v14 = v13 + v12;
  total0 = v14;
  let v15 = subgroupShuffleXor(total1, 2u);
  let v16 = total1;
  let v17 = v16 + v15;
  total1 = v17;
  let v18 = subgroupShuffleXor(total2, 2u);
  let v19 = total2;
  let v20 = v19 + v18;
  total2 = v20;
  let v21 = subgroupShuffleXor(total3, 2u);
  let v22 = total3;
  let v23 = v22 + v21;
  total3 = v23;
  if (4u < lanes) {
    let v24 = subgroupShuffleXor(total0, 4u);
    let v25 = total0;
    let v26 = v25 + v24;
    total0 = v26;
    let v27 = subgroupShuffleXor(total1, 4u);
    let v28 = total1;
    let v29 = v28 + v27;
    total1 = v29;
    let v30 = subgroupShuffleXor(total2, 4u);
    let v31 = total2;
    let v32 = v31 + v30;
    total2 = v32;
    let v33 = subgroupShuffleXor(total3, 4u);
    let v34 = total3;
    let v35 = v34 + v33;
    total3 = v35;
  }
  let ix4 = (ix3 + ix11 * 8u);
  sums[0u][ix4] = total0;
  sums[1u][ix4] = total1;
  sums[2u][ix4] = total2;
  sums[3u][ix4] = total3;
  workgroupBarrier();
  let v24 = i32(thread0 - 64u) < 0;
  let ix13 = (0u - ix0);
  let ix15 = at1 * 16u;
  if (v24) {
    let item0 = thread0;
    let ix6 = item0 / 16u;
    let ix8 = item0 % 16u;
    let ix10 = ix8 * 8u;
    let v25 = sums[ix6][ix10];
    var total4 = v25;
    let v26 = max(lanes / 1u, 1u);
    for (var other = v26; other < 8u; other += v26) {
      let part0 = other;
      let ix13 = (ix10 + part0);
      total4 += sums[ix6][ix13];
    }
    let v27 = total4;
    let ix14 = (ix13 + ix6);
    let v28 = i32(ix14) < 0;
    let ix16 = (ix15 + ix8);
    if (v28) {
      let row3 = ix6;
      let ix17 = (ix16 + row3 * 32u);
      result[ix17] = v27;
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
      let v3 = in1[ix8];
      v2 = v3;
    }
    result[item0] = v2;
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
  let ix12 = (ix10 + unit1 * 32u);
  let v1 = in0[ix12];
  let ix13 = (ix10 + unit2 * 32u);
  let v2 = in0[ix13];
  let ix14 = (ix10 + unit3 * 32u);
  let v3 = in0[ix14];
  let ix15 = (ix10 + unit4 * 32u);
  let v4 = in0[ix15];
  let ix16 = (ix10 + unit5 * 32u);
  let v5 = in0[ix16];
  let v6 = total0;
  let ix17 = (ix0 - ix1 - ix2);
  let v7 = i32(ix17) < 0;
  var v8 = vec4<f32>(0.0f);
  if (v7) {
    v8 = v0;
  }
  let v9 = v6 + v8;
  let v10 = i32(ix17 + 2u) < 0;
  var v11 = vec4<f32>(0.0f);
  if (v10) {
    v11 = v1;
  }
  let v12 = v9 + v11;
  let v13 = i32(ix17 + 4u) < 0;
  var v14 = vec4<f32>(0.0f);
  if (v13) {
    v14 = v2;
  }
  let v15 = v12 + v14;
  let v16 = i32(ix17 + 6u) < 0;
  var v17 = vec4<f32>(0.0f);
  if (v16) {
    v17 = v3;
  }
  let v18 = v15 + v17;
  let v19 = i32(ix17 + 8u) < 0;
  var v20 = vec4<f32>(0.0f);
  if (v19) {
    v20 = v4;
  }
  let v21 = v18 + v20;
  let v22 = i32(ix17 + 10u) < 0;
  var v23 = vec4<f32>(0.0f);
  if (v22) {
    v23 = v5;
  }
  let v24 = v21 + v23;
  total0 = v24;
  let v25 = total0;
  partial_float32[thread0] = v25;
  workgroupBarrier();
  let ix18 = (thread0 - ix0 * 32u);
  let v26 = partial_float32[ix18];
  let v27 = partial_float32[(ix18 + 32u)];
  let v28 = v26 + v27;
  let v29 = i32(ix0 - 1u) < 0;
  if (v29) {
    let v30 = f32(i32(ix3));
    let v31 = v28 / vec4<f32>(v30);
    result[ix10] = v31;
  }
}

// reduce_2 [rows]; tile: 4 rows x 32 threads, read along the rows
// 2 steps share this kernel; the names here are the first one's
// fuses: mix, pool
// in0: [1, rows, 128] dense
// in1: [1, 128] recall
enable subgroups;
@group(0) @binding(0) var<storage, read_write> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> in1: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;
@group(0) @binding(3) var<uniform> sizes: array<vec4<u32>, 1>;
var<workgroup> partial_float32: array<f32, 128>;
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32, @builtin(subgroup_size) lanes: u32) {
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
  let v3 = total0;
  let v4 = v3 + v2;
  total0 = v4;
  let v5 = total0;
  let v6 = v5.x + v5.y;
  let v7 = v6 + v5.z;
  let v8 = v7 + v5.w;
  var total1 = v8;
  let v9 = subgroupShuffleXor(total1, 1u);
  let v10 = total1;
  let v11 = v10 + v9;
  total1 = v11;
  let v12 = subgroupShuffleXor(total1, 2u);
  let v13 = total1;
  let v14 = v13 + v12;
  total1 = v14;
  if (4u < lanes) {
    let v15 = subgroupShuffleXor(total1, 4u);
    let v16 = total1;
    let v17 = v16 + v15;
    total1 = v17;
  }
  if (8u < lanes) {
    let v15 = subgroupShuffleXor(total1, 8u);
    let v16 = total1;
    let v17 = v16 + v15;
    total1 = v17;
  }
  if (16u < lanes) {
    let v15 = subgroupShuffleXor(total1, 16u);
    let v16 = total1;
    let v17 = v16 + v15;
    total1 = v17;
  }
  let ix5 = (thread0 - ix3);
  if (lanes < 32u) {
    partial_float32[thread0] = total1;
    workgroupBarrier();
    total1 = partial_float32[ix5];
    for (var other = lanes; other < 32u; other += lanes) {
      let v15 = partial_float32[ix5 + other];
      let v16 = total1;
      let v17 = v16 + v15;
      total1 = v17;
    }
  }
  let v15 = total1;
  let ix6 = (ix0 - ix1);
  let v16 = i32(ix6) < 0;
  let v17 = i32(ix3 - 1u) < 0;
  let v18 = v16 & v17;
  if (v18) {
    let v19 = v15 / 128.0f;
    result[row0] = v19;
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
    result[item0] = v1;
  }
}

