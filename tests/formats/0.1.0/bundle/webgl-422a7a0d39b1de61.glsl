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
// fuses: unpack, dense
// in0: [rows, 64] input x
// in1: [1, 16, 4, 32, 1] weights
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint places[4];
ivec2 at(uint i) { return ivec2(i & 255u, i >> 8); }
uniform usampler2D in0;
uvec4 in0_four(uint i) { return texelFetch(in0, at(places[0] + i), 0); }
uniform usampler2D in1;
uint in1_one(uint i) { return texelFetch(in1, at(places[1] + (i >> 2)), 0)[i & 3u]; }
out uvec4 result;
void main() {
  uint texel = uint(gl_FragCoord.y) * 256u + uint(gl_FragCoord.x) - places[2];
  if (texel >= places[3]) discard;  // the rest of these rows belongs to other tensors
  uint item0 = texel;
  vec4 total0 = vec4(0.0);
  vec4 total1 = vec4(0.0);
  vec4 total2 = vec4(0.0);
  vec4 total3 = vec4(0.0);
  uint ix0 = item0 / 32u;
  uint ix1 = ix0 * 16u;
  uint ix3 = item0 % 32u;
  for (uint n0 = 0u; n0 < 16u; n0++) {
    uint k0 = n0;
    vec4 v0 = total0;
    uint ix2 = (ix1 + k0);
    vec4 v1 = uintBitsToFloat(in0_four(ix2));
    uint ix4 = (ix3 + k0 * 128u);
    uint v2 = uint(in1_one(ix4));
    uint v3 = v2 >> 0u;
    uvec4 v4 = uvec4(24u, 16u, 8u, 0u);
    uvec4 v5 = uvec4(16777216u, 65536u, 256u, 1u);
    uvec4 v6 = uvec4(v3) * v5;
    uvec4 v7 = v6 >> uvec4(24u);
    ivec4 v8 = ivec4(uvec4(v7));
    ivec4 v9 = v8 + ivec4(int(4294967169u));
    vec4 v10 = vec4(v9);
    vec4 v11 = v10 * vec4(0.01);
    vec4 v12 = v1 * v11;
    vec4 v13 = v0 + v12;
    total0 = v13;
    vec4 v14 = total1;
    uint v15 = uint(in1_one(ix4 + 32u));
    uint v16 = v15 >> 0u;
    uvec4 v17 = uvec4(v16) * v5;
    uvec4 v18 = v17 >> uvec4(24u);
    ivec4 v19 = ivec4(uvec4(v18));
    ivec4 v20 = v19 + ivec4(int(4294967169u));
    vec4 v21 = vec4(v20);
    vec4 v22 = v21 * vec4(0.01);
    vec4 v23 = v1 * v22;
    vec4 v24 = v14 + v23;
    total1 = v24;
    vec4 v25 = total2;
    uint v26 = uint(in1_one(ix4 + 64u));
    uint v27 = v26 >> 0u;
    uvec4 v28 = uvec4(v27) * v5;
    uvec4 v29 = v28 >> uvec4(24u);
    ivec4 v30 = ivec4(uvec4(v29));
    ivec4 v31 = v30 + ivec4(int(4294967169u));
    vec4 v32 = vec4(v31);
    vec4 v33 = v32 * vec4(0.01);
    vec4 v34 = v1 * v33;
    vec4 v35 = v25 + v34;
    total2 = v35;
    vec4 v36 = total3;
    uint v37 = uint(in1_one(ix4 + 96u));
    uint v38 = v37 >> 0u;
    uvec4 v39 = uvec4(v38) * v5;
    uvec4 v40 = v39 >> uvec4(24u);
    ivec4 v41 = ivec4(uvec4(v40));
    ivec4 v42 = v41 + ivec4(int(4294967169u));
    vec4 v43 = vec4(v42);
    vec4 v44 = v43 * vec4(0.01);
    vec4 v45 = v1 * v44;
    vec4 v46 = v36 + v45;
    total3 = v46;
  }
  vec4 v47 = total0;
  vec4 v48 = total1;
  vec4 v49 = total2;
  vec4 v50 = total3;
  float v51 = v47.x + v47.y;
  float v52 = v51 + v47.z;
  float v53 = v52 + v47.w;
  float v54 = v48.x + v48.y;
  float v55 = v54 + v48.z;
  float v56 = v55 + v48.w;
  float v57 = v49.x + v49.y;
  float v58 = v57 + v49.z;
  float v59 = v58 + v49.w;
  float v60 = v50.x + v50.y;
  float v61 = v60 + v50.z;
  float v62 = v61 + v50.w;
  vec4 v63 = vec4(v53, v56, v59, v62);
  result = floatBitsToUint(v63);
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
// map_6 [12, 128]; tile: one texel a fragment
// fuses: append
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
  uint ix0 = item0 / 32u;
  uint ix1 = sizes[0].x;
  uint ix2 = sizes[0].y;
  uint ix3 = (ix0 - ix1 - ix2);
  uint v0 = uint(int(ix3) < 0);
  vec4 v1 = vec4(0.0);
  if (v0 != 0u) {
    vec4 v2 = uintBitsToFloat(in0_four(item0));
    v1 = v2;
  }
  result = floatBitsToUint(v1);
}

