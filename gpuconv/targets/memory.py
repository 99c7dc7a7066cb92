"""Gives every tensor of a schedule a view into a pool of linear memory."""

import hashlib
from collections.abc import Sequence

import numpy as np

from gpuconv.bundle.manifest import Io, Memory, Pool, View
from gpuconv.errors import LimitError
from gpuconv.ir.dtypes import storage_type
from gpuconv.ir.nodes import Constant, Node
from gpuconv.ir.shape import describe, max_elements
from gpuconv.layout.allocate import Lifetime, aligned, allocate, lower_bound
from gpuconv.schedule import Schedule
from gpuconv.target import MIB, Limits, format_size
from gpuconv.targets.assets import Assets

_BLOB_BYTES = 32 * MIB  # small enough to stream and to cache, large enough to be few


def byte_size(node: Node) -> int:
    return max_elements(node.shape) * storage_type(node.dtype).itemsize


def binding_size(node: Node) -> int:
    """Whole vectors, and never nothing, which wgpu cannot bind."""
    return max(-(-byte_size(node) // 16) * 16, 16)


class MemoryPlan:
    def __init__(self, schedule: Schedule, limits: Limits, assets: Assets, *, status: bool, favor_memory: bool) -> None:
        self.limits = limits
        self.pools: list[Pool] = []
        self.views: list[View] = []
        self.view_of: dict[Node, int] = {}
        graph, kernels = schedule.graph, schedule.kernels
        outputs = list(graph.outputs.values())
        read = dict.fromkeys(node for kernel in kernels for node in kernel.inputs)
        for node in [*graph.inputs, *read, *outputs]:
            self._require_fit(node)

        inputs = self._pack("inputs", [binding_size(node) for node in graph.inputs])
        results = self._pack("outputs", [*map(binding_size, outputs), *([16] if status else [])])
        sizes = self._pack("sizes", [-(-len(graph.symbols) // 4) * 16]) if graph.symbols else [None]
        self.io = Io(inputs, results[: len(outputs)], results[-1] if status else None, sizes[0])
        self.view_of.update(zip([*graph.inputs, *outputs], inputs + results))
        self._place_weights([node for node in read if isinstance(node, Constant)], assets)
        self.memory = self._place_intermediates(schedule, favor_memory)

    def pool_of(self, node: Node) -> int:
        return self.views[self.view_of[node]].pool

    def _require_fit(self, node: Node) -> None:
        size = binding_size(node)
        for key in "max_binding_bytes", "max_buffer_bytes":
            if size > (limit := getattr(self.limits, key)):
                name = getattr(node, "name", node.sources[-1] if node.sources else "a weight")
                raise LimitError(
                    f"{name} {describe(node.shape)} takes {format_size(size)}, and {key} is {format_size(limit)}; "
                    f"use smaller shapes, --limits adapter, or --limit {key}={size}"
                )

    def _view(self, pool: int, offset: int, size: int) -> int:
        self.views.append(View(pool, offset, size))
        return len(self.views) - 1

    def _pack(self, role: str, sizes: Sequence[int], pool_bytes: int | None = None) -> list[int]:
        """Lay views end to end, in new pools."""
        most = min(pool_bytes or self.limits.max_buffer_bytes, self.limits.max_buffer_bytes)
        views: list[int] = []
        for size in sizes:
            offset = aligned(self.pools[-1].bytes) if views else 0
            if not views or offset + size > most:
                self.pools.append(Pool(role, 0))
                offset = 0
            self.pools[-1] = Pool(role, offset + size)
            views.append(self._view(len(self.pools) - 1, offset, size))
        return views

    def _place_weights(self, constants: list[Constant], assets: Assets) -> None:
        """Equal weights are stored once."""
        twins: dict[bytes, list[Constant]] = {}
        for node in constants:
            twins.setdefault(hashlib.sha256(_stored(node)).digest(), []).append(node)
        groups = list(twins.values())
        views = self._pack("weights", [binding_size(group[0]) for group in groups], _BLOB_BYTES)
        contents = {
            pool: bytearray(self.pools[pool].bytes) for pool in dict.fromkeys(self.views[v].pool for v in views)
        }
        for group, number in zip(groups, views):
            view, data = self.views[number], _stored(group[0])
            np.frombuffer(contents[view.pool], np.uint8)[view.offset : view.offset + len(data)] = data
            self.view_of.update(dict.fromkeys(group, number))
        for pool, content in contents.items():
            self.pools[pool] = Pool("weights", len(content), assets.add_blob("weights", "bin", content))

    def _place_intermediates(self, schedule: Schedule, favor_memory: bool) -> Memory:
        spans: dict[Node, tuple[int, int]] = {}
        for step, kernel in enumerate(schedule.kernels):
            for node in [*kernel.inputs, kernel.output]:
                if node not in self.view_of:
                    spans[node] = spans.get(node, (step, step))[0], step
        numbers = {node: number for number, node in enumerate(spans)}
        lifetimes = [Lifetime(byte_size(node), *span) for node, span in spans.items()]
        # A buffer cannot be bound both read-only and writable, and writable operands slow a product by a fifth.
        apart = [
            (numbers[node], numbers[kernel.output])
            for kernel in schedule.kernels
            for node in kernel.hot_inputs
            if not favor_memory and node in numbers and kernel.output in numbers
        ]
        allocation = allocate(lifetimes, apart, self.limits.max_buffer_bytes)
        for node, (pool, offset) in zip(spans, allocation.places):
            self.view_of[node] = self._view(len(self.pools) + pool, offset, binding_size(node))
        self.pools += [Pool("scratch", size) for size in allocation.pool_sizes]
        return Memory(allocation.total, lower_bound(lifetimes), sum(tensor.size for tensor in lifetimes))


def _stored(node: Constant) -> memoryview:
    return np.ascontiguousarray(node.data, storage_type(node.dtype)).reshape(-1).view(np.uint8).data
