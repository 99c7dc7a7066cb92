#version 300 es
// map_1 []; tile: one texel a fragment
// fuses: choose
// in0: [] input negate
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[3];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uint in0_one(uint i) { return texelFetch(in0, at(places[0] + (i >> 2)), 0)[i & 3u]; }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[1];
  if (texel >= places[2]) discard;  // the rest of these rows belongs to other tensors
  uint v0 = uint(in0_one(0u));
  int v1 = int(v0);
  result = uvec4(uint(v1));
}

#version 300 es
// matmul_1 [1, rows, 128], K = 64; tile: one texel a fragment
// fuses: dense
// in0: [rows, 64] input x
// in1: [1, 32, 16, 4] weights
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[4];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uint in0_one(uint i) { return texelFetch(in0, at(places[0] + (i >> 2)), 0)[i & 3u]; }
uniform usampler2D in1;
uvec4 in1_four(uint i) { return texelFetch(in1, at(places[1] + i), 0); }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[2];
  if (texel >= places[3]) discard;  // the rest of these rows belongs to other tensors
  uint item0 = texel;
  vec4 total0 = vec4(0.0);
  uint ix0 = item0 / 32u;
  uint ix1 = ix0 * 64u;
  uint ix3 = item0 % 32u;
  uint ix4 = ix3 * 16u;
  for (uint n0 = 0u; n0 < 64u; n0++) {
    uint k0 = n0;
    vec4 v0 = total0;
    uint ix2 = (ix1 + k0);
    float v1 = uintBitsToFloat(in0_one(ix2));
    uint ix5 = k0 / 4u;
    uint ix6 = (ix4 + ix5);
    uvec4 v2 = uvec4(in1_four(ix6));
    uint ix7 = k0 % 4u;
    uint ix8 = ix7 * 8u;
    uint v3 = uint(int(ix8));
    uint v4 = v3 & 31u;
    uvec4 v5 = v2 >> uvec4(v4);
    uvec4 v6 = v5 << uvec4(15u);
    uvec4 v7 = v6 & uvec4(8355840u);
    uvec4 v8 = v7 | uvec4(1132462080u);
    vec4 v9 = uintBitsToFloat(uvec4(v8));
    vec4 v10 = v9 - vec4(383.0);
    vec4 v11 = v10 * vec4(0.01);
    vec4 v12 = vec4(v1) * v11;
    vec4 v13 = v0 + v12;
    total0 = v13;
  }
  vec4 v14 = total0;
  result = floatBitsToUint(v14);
}

#version 300 es
// map_2 [rows + seen, 128]; tile: one texel a fragment
// 3 steps share this kernel; the names here are the first one's
// fuses: append
// in0: [12, 128] variable past
// in1: [1, rows, 128] dense
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[4];
uniform uvec4 sizes[1];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uvec4 in0_four(uint i) { return texelFetch(in0, at(places[0] + i), 0); }
uniform usampler2D in1;
uvec4 in1_four(uint i) { return texelFetch(in1, at(places[1] + i), 0); }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[2];
  if (texel >= places[3]) discard;  // the rest of these rows belongs to other tensors
  uint item0 = texel;
  uint ix0 = item0 / 32u;
  uint ix1 = sizes[0].y;
  uint ix2 = (ix0 - ix1);
  uint v0 = uint(int(ix2) < 0);
  vec4 v1;
  uint ix3 = (item0 - ix1 * 32u);
  if (v0 != 0u) {
    vec4 v2 = uintBitsToFloat(in0_four(item0));
    v1 = v2;
  } else {
    vec4 v3 = uintBitsToFloat(in1_four(ix3));
    v1 = v3;
  }
  result = floatBitsToUint(v1);
}

#version 300 es
// reduce_1 [128]; tile: one texel a fragment
// 2 steps share this kernel; the names here are the first one's
// fuses: recall
// in0: [rows + seen, 128] append
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[3];
uniform uvec4 sizes[1];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uvec4 in0_four(uint i) { return texelFetch(in0, at(places[0] + i), 0); }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[1];
  if (texel >= places[2]) discard;  // the rest of these rows belongs to other tensors
  uint item0 = texel;
  vec4 total0 = vec4(0.0);
  uint ix0 = sizes[0].x;
  uint ix1 = sizes[0].y;
  uint ix2 = (ix0 + ix1);
  for (uint n0 = 0u; n0 < ix2; n0++) {
    uint k0 = n0;
    vec4 v0 = total0;
    uint ix3 = (item0 + k0 * 32u);
    vec4 v1 = uintBitsToFloat(in0_four(ix3));
    vec4 v2 = v0 + v1;
    total0 = v2;
  }
  vec4 v3 = total0;
  float v4 = float(int(ix2));
  vec4 v5 = v3 / vec4(v4);
  result = floatBitsToUint(v5);
}

#version 300 es
// reduce_2 [rows]; tile: one texel a fragment
// 2 steps share this kernel; the names here are the first one's
// fuses: mix, pool
// in0: [1, rows, 128] dense
// in1: [1, 128] recall
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[4];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uvec4 in0_four(uint i) { return texelFetch(in0, at(places[0] + i), 0); }
uniform usampler2D in1;
uvec4 in1_four(uint i) { return texelFetch(in1, at(places[1] + i), 0); }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[2];
  if (texel >= places[3]) discard;  // the rest of these rows belongs to other tensors
  uint item0 = texel;
  vec4 total0 = vec4(0.0);
  uint ix0 = item0 * 32u;
  for (uint n0 = 0u; n0 < 32u; n0++) {
    uint k0 = n0;
    vec4 v0 = total0;
    uint ix1 = (ix0 + k0);
    vec4 v1 = uintBitsToFloat(in0_four(ix1));
    vec4 v2 = uintBitsToFloat(in1_four(k0));
    vec4 v3 = v1 * v2;
    vec4 v4 = v0 + v3;
    total0 = v4;
  }
  vec4 v5 = total0;
  float v6 = v5.x + v5.y;
  float v7 = v6 + v5.z;
  float v8 = v7 + v5.w;
  float v9 = v8 / 128.0;
  result = uvec4(floatBitsToUint(v9));
}

#version 300 es
// map_3 [4]; tile: one texel a fragment
// fuses: a
// in0: [rows] pool
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[3];
uniform uvec4 sizes[1];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uint in0_one(uint i) { return texelFetch(in0, at(places[0] + i), 0).x; }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[1];
  if (texel >= places[2]) discard;  // the rest of these rows belongs to other tensors
  float v0 = uintBitsToFloat(in0_one(0u));
  float v1 = -v0;
  uint ix0 = sizes[0].x;
  uint ix1 = (0u - ix0);
  uint v2 = uint(int(ix1 + 1u) < 0);
  float v3 = 0.0;
  if (v2 != 0u) {
    float v4 = uintBitsToFloat(in0_one(1u));
    float v5 = -v4;
    v3 = v5;
  }
  uint v6 = uint(int(ix1 + 2u) < 0);
  float v7 = 0.0;
  if (v6 != 0u) {
    float v8 = uintBitsToFloat(in0_one(2u));
    float v9 = -v8;
    v7 = v9;
  }
  uint v10 = uint(int(ix1 + 3u) < 0);
  float v11 = 0.0;
  if (v10 != 0u) {
    float v12 = uintBitsToFloat(in0_one(3u));
    float v13 = -v12;
    v11 = v13;
  }
  vec4 v14 = vec4(v1, v3, v7, v11);
  result = floatBitsToUint(v14);
}

#version 300 es
// map_4 [4]; tile: one texel a fragment
// fuses: b
// in0: [rows] pool
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[3];
uniform uvec4 sizes[1];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uint in0_one(uint i) { return texelFetch(in0, at(places[0] + i), 0).x; }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[1];
  if (texel >= places[2]) discard;  // the rest of these rows belongs to other tensors
  float v0 = uintBitsToFloat(in0_one(0u));
  float v1 = sqrt(v0);
  uint ix0 = sizes[0].x;
  uint ix1 = (0u - ix0);
  uint v2 = uint(int(ix1 + 1u) < 0);
  float v3 = 0.0;
  if (v2 != 0u) {
    float v4 = uintBitsToFloat(in0_one(1u));
    float v5 = sqrt(v4);
    v3 = v5;
  }
  uint v6 = uint(int(ix1 + 2u) < 0);
  float v7 = 0.0;
  if (v6 != 0u) {
    float v8 = uintBitsToFloat(in0_one(2u));
    float v9 = sqrt(v8);
    v7 = v9;
  }
  uint v10 = uint(int(ix1 + 3u) < 0);
  float v11 = 0.0;
  if (v10 != 0u) {
    float v12 = uintBitsToFloat(in0_one(3u));
    float v13 = sqrt(v12);
    v11 = v13;
  }
  vec4 v14 = vec4(v1, v3, v7, v11);
  result = floatBitsToUint(v14);
}

#version 300 es
// map_5 [rows]; tile: one texel a fragment
// fuses: choose
// in0: [4] variable choose
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[3];
uniform uvec4 sizes[1];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uint in0_one(uint i) { return texelFetch(in0, at(places[0] + (i >> 2)), 0)[i & 3u]; }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[1];
  if (texel >= places[2]) discard;  // the rest of these rows belongs to other tensors
  uint ix0 = sizes[0].x;
  uint ix1 = min(1u, (ix0 - 1u));
  uint element0 = ix1;
  uint ix2 = min(2u, (ix0 - 1u));
  uint element1 = ix2;
  uint element2 = (ix0 - 1u);
  float v0 = uintBitsToFloat(in0_one(0u));
  float v1 = uintBitsToFloat(in0_one(element0));
  float v2 = uintBitsToFloat(in0_one(element1));
  float v3 = uintBitsToFloat(in0_one(element2));
  result = floatBitsToUint(vec4(v0, v1, v2, v3));
}

#version 300 es
// map_6 [rows + seen, 128]; tile: one texel a fragment
// fuses: append
// in0: [rows + seen, 128] append
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[3];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uvec4 in0_four(uint i) { return texelFetch(in0, at(places[0] + i), 0); }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[1];
  if (texel >= places[2]) discard;  // the rest of these rows belongs to other tensors
  uint item0 = texel;
  vec4 v0 = uintBitsToFloat(in0_four(item0));
  result = floatBitsToUint(v0);
}

