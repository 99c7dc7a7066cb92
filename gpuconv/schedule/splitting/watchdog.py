"""Cuts a dispatch that a slow GPU could not finish before its watchdog ends it. Runtimes cut only between steps."""

import dataclasses

from gpuconv.gpus import Gpu
from gpuconv.ir import index as ix
from gpuconv.ir.few_rows import AttentionParts, AttentionSum, MatVec
from gpuconv.ir.nodes import Foreign, Operand
from gpuconv.ir.rounded import Rounded
from gpuconv.ir.shape import axes, axis_vars
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.splitting.slicing import Unit

_SECONDS = 0.025  # at the GPU's peak, which leaves a device of its class that is forty times slower a second
_MOST_FLOPS = 2e11  # a class that reaches up to an H100 still has its small members


def most_flops(gpu: Gpu) -> float:
    return min(gpu.tflops * 1e12 * _SECONDS, _MOST_FLOPS)


def in_short_dispatches(kernel: Kernel, most: float) -> list[Kernel]:
    """Each writes a range of the longest axis."""
    anchor, unit = kernel.anchor, Unit(kernel.anchor, Operand(kernel.anchor.shape, kernel.epilogue))
    if (
        ix.high(kernel.flops) <= most
        or isinstance(anchor, Foreign | MatVec | AttentionParts | AttentionSum | Rounded)
        or not unit.free_axes
    ):
        return [kernel]
    axis = max(unit.free_axes, key=lambda axis: ix.high(anchor.shape[axis]))
    extent = ix.high(anchor.shape[axis])
    span = -(-extent // min(int(ix.high(kernel.flops) // most) + 1, 256) // 128) * 128  # of whole tiles
    kernels = []
    for start in range(0, extent, span):
        part = unit.part(axis, start, start + span)
        position = [i + start * (n == axis) for n, i in enumerate(axes(part.node.shape))]
        offset = ix.substitute(kernel.offset, dict(zip(axis_vars(anchor.shape), position)))
        assert part.epilogue
        kernels.append(
            dataclasses.replace(kernel, anchor=part.node, epilogue=part.epilogue.body, offset=offset, partial=True)
        )
    return kernels
