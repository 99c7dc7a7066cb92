"""The WebGL2 target: GLSL ES 3.00 fragment shaders over pooled textures."""

from gpuconv.targets.webgl.plan import emit_plans

__all__ = ["emit_plans"]
