# yaml-language-server: $schema=schema.json
# Options for single commands, over which flags win: gpuconv profile --config configs/profile.yaml
path: models/classifier.onnx
targets: [webgpu, wasm]
favor: memory
seconds: 2
html: ../out/{name}.html
