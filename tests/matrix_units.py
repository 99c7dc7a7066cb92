"""Rewrites a kernel for matrix units as plain WGSL, since no software adapter has them. Subgroups have 32 threads.

Each thread holds half a row of a result and a whole row of a left matrix. A right matrix is read when it is used.
"""

import re

_FUNCTIONS = """
var<private> lane: u32;
fn half_at(offset: u32, stride: u32, line: u32, n: u32) -> f32 {
  return unpack2x16float(block[offset + line * stride + n / 4u][n / 2u % 2u])[n % 2u];
}
fn load_left(offset: u32, stride: u32) -> mat4x4<f32> {
  var row: mat4x4<f32>;
  for (var k = 0u; k < 4u; k++) {
    let pair = block[offset + lane / 2u * stride + k];
    row[k] = vec4(unpack2x16float(pair.x), unpack2x16float(pair.y));
  }
  return row;
}
fn multiply(left: mat4x4<f32>, right: vec3<u32>, start: mat2x4<f32>) -> mat2x4<f32> {
  var sums = start;
  var row = left;
  for (var i = 0u; i < 128u; i++) {
    let k = i / 8u; let own = i % 8u; let n = lane % 2u * 8u + own;
    let value = half_at(right.x, right.y, select(k, n, right.z == 1u), select(n, k, right.z == 1u));
    sums[own / 4u][own % 4u] += row[k / 4u][k % 4u] * value;
  }
  return sums;
}
fn store_result(offset: u32, sums: mat2x4<f32>, stride: u32) {
  let at = offset + lane / 2u * stride + lane % 2u * 4u;
  block[at] = bitcast<vec2<u32>>(sums[0].xy); block[at + 1u] = bitcast<vec2<u32>>(sums[0].zw);
  block[at + 2u] = bitcast<vec2<u32>>(sums[1].xy); block[at + 3u] = bitcast<vec2<u32>>(sums[1].zw);
}
"""
_REWRITES = [
    (r"enable chromium_experimental_subgroup_matrix;", ""),
    (r", @builtin\(subgroup_id\) subgroup: u32\) \{", ") { let subgroup = invocation / 32u; lane = invocation % 32u;"),
    (r"subgroup_matrix_result<f32, 16, 16>", "mat2x4<f32>"),
    (r"subgroupMatrixLoad<subgroup_matrix_left<f16, 16, 16>, row_major>\(&block, ", "load_left("),
    (r"subgroupMatrixLoad<subgroup_matrix_right<f16, 16, 16>, row_major>\(&block, (.*)\);", r"vec3(\1, 0u);"),
    (r"subgroupMatrixLoad<subgroup_matrix_right<f16, 16, 16>, col_major>\(&block, (.*)\);", r"vec3(\1, 1u);"),
    (r"subgroupMatrixMultiplyAccumulate", "multiply"),
    (r"subgroupMatrixStore<row_major>\(&block, ", "store_result("),
]


def emulate(source):
    if "subgroupMatrix" not in source:
        return source
    for pattern, replacement in _REWRITES:
        source = re.sub(pattern, replacement, source)
    return source + _FUNCTIONS
