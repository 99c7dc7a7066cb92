"""The WebGPU runtime, on wgpu."""
