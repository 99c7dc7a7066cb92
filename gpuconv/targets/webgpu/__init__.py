"""The WebGPU target: WGSL compute shaders over pooled storage buffers."""

from gpuconv.targets.webgpu.plan import emit_plans

__all__ = ["emit_plans"]
