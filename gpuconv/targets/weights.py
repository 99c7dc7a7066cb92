"""Packs the weights of all of a target's plans into files, one tensor at a time."""

import gc
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpuconv.ir.dtypes import FLOAT16, Encoding, storage_type
from gpuconv.ir.nodes import Node, Weights
from gpuconv.layout.allocate import aligned
from gpuconv.options import Destination
from gpuconv.progress import Progress
from gpuconv.schedule import Schedule
from gpuconv.target import MIB
from gpuconv.targets.assets import Assets

_BLOB_BYTES = 32 * MIB  # small enough to stream and to cache, large enough to be few


@dataclass(eq=False)
class Shard:
    """A file of weights, which becomes one pool. A target that cannot read float16 widens it as it loads."""

    widen: bool
    content: bytearray
    blob: int = 0

    @property
    def bytes(self) -> int:
        return len(self.content) << self.widen


Places = dict[Node, tuple[Shard, int]]  # with the offset in the pool


def pack_weights(
    schedules: Iterable[Schedule],
    destination: Destination,
    alignment: int,
    most: int,
    assets: Assets,
    progress: Progress,
) -> Places:
    """Equal weights are stored once."""
    read = dict.fromkeys(node for schedule in schedules for kernel in schedule.kernels for node in kernel.inputs)
    nodes = [node for node in read if isinstance(node, Weights)]
    places: Places = {}
    twins: dict[tuple[bool, bytes], tuple[Shard, int]] = {}
    shards: list[Shard] = []
    for number, node in enumerate(nodes):
        progress("packing weights", number, len(nodes))
        half = node.encoding is Encoding.FLOAT16
        widen = half and node.encoding.label not in destination.traits.encodings
        data = np.ascontiguousarray(node.values(), FLOAT16 if half else storage_type(node.dtype)).reshape(-1)
        if (key := (widen, hashlib.sha256(data.view(np.uint8).data).digest())) not in twins:
            size = aligned(data.nbytes << widen, 16)
            shard = next((other for other in reversed(shards) if other.widen == widen), None)
            if not shard or aligned(shard.bytes, alignment) + size > min(most, _BLOB_BYTES):
                shards.append(shard := Shard(widen, bytearray()))
            offset = shard.bytes and aligned(shard.bytes, alignment)
            shard.content += bytes(offset - shard.bytes >> widen)
            shard.content += data.view(np.uint8).data
            shard.content += bytes(offset + size - shard.bytes >> widen)
            twins[key] = shard, offset
        places[node] = twins[key]
        gc.collect(0)  # a load refers to itself, and so keeps the arrays that were made on the way
    for shard in shards:
        shard.blob = assets.add_blob("weights", "bin", shard.content)
    return places
