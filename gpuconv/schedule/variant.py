"""What one plan is compiled for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuconv.gpus import GPUS, Gpu
from gpuconv.ir import index as ix
from gpuconv.ir.index import Index
from gpuconv.options import Destination
from gpuconv.schedule.tiling.tiles import Tile


@dataclass(frozen=True)
class Variant(Destination):
    gpu: Gpu = GPUS["integrated"]
    features: tuple[str, ...] = ()
    samples: tuple[Mapping[str, int], ...] = ({},)  # of the symbols' values, from small to large
    part_tiles: Mapping[str, Tile] = field(default_factory=dict)  # by signature, of products that were measured whole

    def sampled(self, size: Index) -> list[int]:
        return [max(ix.evaluate(size, sample), 1) for sample in self.samples]

    def typical(self, size: Index) -> int:
        return max(ix.evaluate(size, self.samples[len(self.samples) // 2]), 1)
