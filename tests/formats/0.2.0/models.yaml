models:
  - {path: model.onnx, dims: {rows: 2, seen: 2}, adapter: cpu, runs: 5, roofline: false,
     gates: {max_regression: 1000000%}}
