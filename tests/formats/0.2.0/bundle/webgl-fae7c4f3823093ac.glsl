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
// matmul_1 [1, 1, 128], K = 64; tile: one texel a fragment
// fuses: dense
// in0: [1, 64] input x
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
  uint ix0 = item0 * 16u;
  for (uint n0 = 0u; n0 < 64u; n0++) {
    uint k0 = n0;
    vec4 v0 = total0;
    float v1 = uintBitsToFloat(in0_one(k0));
    uint ix1 = k0 / 4u;
    uint ix2 = (ix0 + ix1);
    uvec4 v2 = uvec4(in1_four(ix2));
    uint ix3 = k0 % 4u;
    uint ix4 = ix3 * 8u;
    uint v3 = uint(int(ix4));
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
// map_2 [seen + 1, 128]; tile: one texel a fragment
// 3 steps share this kernel; the names here are the first one's
// fuses: append
// in0: [12, 128] variable past
// in1: [1, 1, 128] dense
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
  uint ix3 = item0 % 32u;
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
// fuses: recall, mix
// in0: [seen + 1, 128] append
// in1: [1, 1, 128] dense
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
  vec4 total0 = vec4(0.0);
  uint ix0 = sizes[0].y;
  for (uint n0 = 0u; n0 < (ix0 + 1u); n0++) {
    uint k0 = n0;
    vec4 v0 = total0;
    uint ix1 = (item0 + k0 * 32u);
    vec4 v1 = uintBitsToFloat(in0_four(ix1));
    vec4 v2 = v0 + v1;
    total0 = v2;
  }
  vec4 v3 = total0;
  vec4 v4 = uintBitsToFloat(in1_four(item0));
  float v5 = float(int(ix0 + 1u));
  vec4 v6 = v3 / vec4(v5);
  vec4 v7 = v4 * v6;
  result = floatBitsToUint(v7);
}

#version 300 es
// reduce_2 [1]; tile: one texel a fragment
// 2 steps share this kernel; the names here are the first one's
// fuses: pool
// in0: [1, 128] mix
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
  vec4 total0 = vec4(0.0);
  for (uint n0 = 0u; n0 < 32u; n0++) {
    uint k0 = n0;
    vec4 v0 = total0;
    vec4 v1 = uintBitsToFloat(in0_four(k0));
    vec4 v2 = v0 + v1;
    total0 = v2;
  }
  vec4 v3 = total0;
  float v4 = v3.x + v3.y;
  float v5 = v4 + v3.z;
  float v6 = v5 + v3.w;
  float v7 = v6 / 128.0;
  result = uvec4(floatBitsToUint(v7));
}

#version 300 es
// map_3 [4]; tile: one texel a fragment
// fuses: a
// in0: [1] pool
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[3];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uint in0_one(uint i) { return texelFetch(in0, at(places[0] + i), 0).x; }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[1];
  if (texel >= places[2]) discard;  // the rest of these rows belongs to other tensors
  float v0 = uintBitsToFloat(in0_one(0u));
  float v1 = -v0;
  vec4 v2 = vec4(v1, 0.0, 0.0, 0.0);
  result = floatBitsToUint(v2);
}

#version 300 es
// map_4 [4]; tile: one texel a fragment
// fuses: b
// in0: [1] pool
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[3];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uint in0_one(uint i) { return texelFetch(in0, at(places[0] + i), 0).x; }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[1];
  if (texel >= places[2]) discard;  // the rest of these rows belongs to other tensors
  float v0 = uintBitsToFloat(in0_one(0u));
  float v1 = sqrt(v0);
  vec4 v2 = vec4(v1, 0.0, 0.0, 0.0);
  result = floatBitsToUint(v2);
}

#version 300 es
// map_5 [1]; tile: one texel a fragment
// fuses: choose
// in0: [4] variable choose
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
  float v0 = uintBitsToFloat(in0_one(0u));
  result = uvec4(floatBitsToUint(v0));
}

#version 300 es
// map_6 [seen + 1, 128]; tile: one texel a fragment
// fuses: append
// in0: [seen + 1, 128] append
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

