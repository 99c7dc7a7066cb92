"""gpuconv beside onnxruntime-web and LiteRT.js, in an installed Chromium, on a GPU, with results checked."""
