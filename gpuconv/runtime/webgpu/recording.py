"""A run of a model as commands on a Device's queue, between tensors and without waiting."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuconv.bundle.manifest import Plan
from gpuconv.runtime.control import fault
from gpuconv.runtime.device import Device, Tensor
from gpuconv.runtime.device.layout import dense
from gpuconv.runtime.device.tensor import Faults, open_faults, place
from gpuconv.runtime.program import Box
from gpuconv.runtime.webgpu.link import Copy
from gpuconv.runtime.webgpu.program import WebGpuProgram
from gpuconv.wgsl.fitting import row_major


def record_run(
    program: WebGpuProgram, device: Device, values: Sequence[Any], sizes: Mapping[str, int], faults: Faults
) -> tuple[dict[str, Tensor], Faults]:
    """The outputs, and the runs on whose success they depend. Arrays among the values are uploaded at once."""
    manifest, io, queue = program.manifest, program.plan.io, device._queue
    sized = program.sized(sizes)
    program.store.take_turn(queue)
    with queue:
        feed = [
            (v if isinstance(v, Tensor) else Tensor(device, v.shape, v.dtype, v), np.dtype(tensor.storage), boxes)
            for tensor, v, boxes in zip(manifest.inputs, values, sized.inputs)
            if boxes
        ]
        place([(tensor, dense(tensor.shape, storage)) for tensor, storage, _ in feed])
        copies = [
            Copy(tensor._buffer, whole, *program.address(box.view, part), size)
            for tensor, _, boxes in feed
            for box in boxes
            for whole, part, size in _runs(tensor.shape, box)
        ]
        queue.add(copies, (), [tensor._buffer for tensor, _, _ in feed], [program.store, program])
        faults = open_faults([faults, *(tensor._faults for tensor, _, _ in feed)])
    sized = program.sized(*program.replay(None, sizes))
    program.store.take_turn(queue)
    with queue:
        outputs = [
            Tensor(device, shape, np.dtype(tensor.dtype), None)
            for tensor, shape in zip(manifest.outputs, sized.output_shapes)
        ]
        for result, tensor in zip(outputs, manifest.outputs):
            if result.size:
                result._allocate(dense(result.shape, np.dtype(tensor.storage)))
        copies = []
        if io.sizes is not None:
            numbers = np.array([*sized.sizes.values()], np.uint32)
            copies.append(Copy(*queue.numbers(numbers), *program.address(io.sizes), numbers.nbytes))
        queue.add(copies, sized.commands.dispatches, (), [program.store, program])
        copies = [
            Copy(*program.address(box.view, part), result._buffer, whole, size)
            for result, boxes in zip(outputs, sized.outputs)
            for box in boxes
            for whole, part, size in _runs(result.shape, box)
        ]
        written = [result._buffer for result in outputs]
        if io.status is not None:
            word = queue.buffer(4)
            copies += [Copy(*program.address(io.status), word, 0, 4), Copy(None, 0, *program.address(io.status), 4)]
            written.append(word)
        queue.add(copies, (), (), [program.store, program, *written])
        if io.status is not None:
            faults += (queue.read(word, 0, 4, partial(_raise_fault, program.plan)),)
            queue.pool.give_back(word)
        for result in outputs:
            result._faults = faults
    return {tensor.name: result for tensor, result in zip(manifest.outputs, outputs)}, faults


def _raise_fault(plan: Plan, data: np.ndarray) -> None:
    if status := int(data.view(np.int32)[0]):
        raise fault(plan, status)


def _runs(shape: tuple[int, ...], box: Box) -> Iterator[tuple[int, int, int]]:
    """A box of a tensor as stretches of bytes: the offset in the whole, the offset in the box, and the length."""
    if 0 in box.shape:
        return
    last = max((axis for axis, size in enumerate(box.shape) if size != shape[axis]), default=0)
    length = 4 * math.prod(box.shape[last:])
    strides = row_major(shape, 4)
    first = sum(where.start * stride for where, stride in zip(box.where, strides))
    for number, position in enumerate(np.ndindex(*box.shape[:last])):
        yield first + sum(index * stride for index, stride in zip(position, strides)), number * length, length
