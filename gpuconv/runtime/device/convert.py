"""Changes a tensor's layout on the device, when a kernel or a model wants another than it has."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from gpuconv import wgsl
from gpuconv.errors import InputError
from gpuconv.runtime.device.kernel import Kernel
from gpuconv.runtime.device.layout import FLOAT16, FLOAT32, Layout, dense
from gpuconv.runtime.device.tensor import Tensor
from gpuconv.runtime.webgpu.link import Copy
from gpuconv.wgsl.fitting import fit, row_major

if TYPE_CHECKING:
    from gpuconv.runtime.device import Device

_RANK, _ROW = 8, 64 * 1024
_SOURCE = f"""
// Each axis is its extent, then the words between its elements in `old` and in `fresh`.
struct Job {{ count: u32, first_old: u32, first_fresh: u32, axes: array<vec4<u32>, {_RANK}> }}
@group(0) @binding(0) var<storage> old: array<u32>;
@group(0) @binding(1) var<storage, read_write> fresh: array<u32>;
@group(0) @binding(2) var<uniform> job: Job;

@compute @workgroup_size(64) fn spread(@builtin(global_invocation_id) id: vec3<u32>) {{
    var rest = id.y * {_ROW} + id.x;
    if (rest >= job.count) {{ return; }}
    var at = vec2(job.first_old, job.first_fresh);
    for (var axis = 0; axis < {_RANK}; axis++) {{
        at += rest % job.axes[axis].x * job.axes[axis].yz;
        rest /= job.axes[axis].x;
    }}
    fresh[at.y] = old[at.x];
}}

@compute @workgroup_size(64) fn widen(@builtin(global_invocation_id) id: vec3<u32>) {{
    let i = id.y * {_ROW} + id.x;
    if (i < job.count) {{ fresh[i] = bitcast<u32>(unpack2x16float(old[i / 2])[i % 2]); }}
}}

@compute @workgroup_size(64) fn halve(@builtin(global_invocation_id) id: vec3<u32>) {{
    let i = 2 * (id.y * {_ROW} + id.x);
    if (i < job.count) {{
        let second = select(0u, old[min(i + 1, job.count - 1)], i + 1 < job.count);
        fresh[i / 2] = pack2x16float(bitcast<vec2<f32>>(vec2(old[i], second)));
    }}
}}
"""

Run = tuple[int, tuple[int, ...], tuple[int, ...]]  # of one field: its offset, shape and strides, in bytes


class Converter:
    def __init__(self) -> None:
        self._kernels: dict[str, Kernel] = {}

    def convert(self, tensor: Tensor, new: Layout) -> None:
        old = tensor._layout
        assert old
        halves = old.scalar == FLOAT16, new.scalar == FLOAT16
        if not old.padded and not new.padded and not any(halves):  # small integers read alike, signed or not
            tensor._layout = new
            return
        plain, other = (new, old) if old.padded else (old, new)
        if not plain.padded and plain.scalar == FLOAT16 and other.padded and other.scalar == FLOAT32:
            self.convert(tensor, dense(tensor.shape, FLOAT32))
            self.convert(tensor, new)
            return
        if old.padded or new.padded:
            before, after = _fields(tensor, old), _fields(tensor, new)
            if (
                not before
                or before.keys() != after.keys()
                or any(len(shape) > _RANK for _, shape, _ in before.values())
            ):
                raise _refusal(tensor, new)
            entry, jobs = "spread", [_job(before[field], after[field]) for field in before]
        else:
            entry, jobs = "widen" if halves[0] else "halve", [_job((0, (tensor.size,), (0,)), (0, (), ()))]
        kernel, queue = self._kernel(tensor.device, entry), tensor._queue
        source = tensor._buffer
        buffer = tensor._allocate(new)
        queue.add([Copy(None, 0, buffer, 0, new.bytes)], (), (), [buffer])
        buffers = {"old": (source, old.bytes), "fresh": (buffer, new.bytes)}
        bound = queue.keep((entry, *buffers.values()), lambda: kernel._bound(buffers))
        for job in jobs:
            grid = kernel._grid((min(job["count"], _ROW), -(-job["count"] // _ROW)))
            kernel._record(bound, {"job": wgsl.pack(kernel.bindings["job"].type, job, "job")}, grid)

    def _kernel(self, device: Device, entry: str) -> Kernel:
        if entry not in self._kernels:
            self._kernels[entry] = Kernel(device, _SOURCE, entry)
        return self._kernels[entry]


def _fields(tensor: Tensor, layout: Layout) -> dict[Any, Run]:
    if not layout.padded and layout.scalar != FLOAT16:
        return {((), tensor.dtype.kind): (0, tensor.shape, row_major(tensor.shape, 4))}
    leaves = fit(layout.padded, tensor.shape, tensor.dtype, "the tensor").leaves if layout.padded else ()
    if not leaves or any(leaf.type.size != 4 for leaf in leaves):
        return {}
    return {(leaf.fields, leaf.host.kind): (leaf.offset, leaf.shape, leaf.strides) for leaf in leaves}


def _job(before: Run, after: Run) -> dict[str, Any]:
    axes = [(size, a // 4, b // 4, 0) for size, a, b in zip(before[1], before[2], after[2])][::-1]
    firsts = {"first_old": before[0] // 4, "first_fresh": after[0] // 4}
    return {"count": math.prod(before[1]), **firsts, "axes": axes + [(1, 0, 0, 0)] * (_RANK - len(axes))}


def _refusal(tensor: Tensor, new: Layout) -> InputError:
    return InputError(
        f"{tensor} lies on the device as {tensor.layout}, which cannot become {new} there; "
        "declare it alike in both kernels"
    )
