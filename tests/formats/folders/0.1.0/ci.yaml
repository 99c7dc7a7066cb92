defaults: {adapter: cpu, runs: 1, roofline: false}
models: [m.onnx, bad.onnx]
