"""The WASM target: SIMD loops over one linear memory, printed as text and assembled by wasmtime."""

from gpuconv.targets.wasm.plan import emit_plans

__all__ = ["emit_plans"]
