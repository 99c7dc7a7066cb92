# yaml-language-server: $schema=schema.json
# The batch that gpuconv's own CI runs: gpuconv batch configs/ci.yaml -o out/report
defaults:
  timeout: 5 min
  gates: {max_error: 1e-4, max_memory: 1 MiB, max_download: 500 kB, max_regression: 10%}

x-classifier: &classifier
  path: models/classifier.onnx
  shapes: {image: 1x3x64x64}

models:
  - <<: *classifier
    name: classifier
    targets: [webgpu, webgl, wasm]

  - <<: *classifier
    name: phone
    limits: limits/mobile.yaml
    matrix: {precision: [fp32, fp16]}
    gates: {max_error: 1e-2, max_latency_ms: 1000}
