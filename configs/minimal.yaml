# yaml-language-server: $schema=schema.json
# Converts, verifies and times each model: gpuconv batch configs/minimal.yaml
# The model here is the one that examples/make_model.py writes.
models: models/*.onnx
