"""What one plan is compiled for."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from gpuconv.gpus import GPUS, Gpu
from gpuconv.ir import index as ix
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Node
from gpuconv.ir.skeleton import key_of
from gpuconv.options import Destination
from gpuconv.schedule.tiling.tiles import Tile

N = TypeVar("N", bound=Node)
T = TypeVar("T")


@dataclass(frozen=True)
class Variant(Destination):
    gpu: Gpu = GPUS["integrated"]
    features: tuple[str, ...] = ()
    samples: tuple[Mapping[str, int], ...] = ({},)  # of the symbols' values, from small to large
    part_tiles: Mapping[str, Tile] = field(default_factory=dict)  # by signature, of products that were measured whole
    _answers: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    def once(self, question: Callable[[N, "Variant"], T], node: N) -> T:
        """Layers that are alike get the answer of the first."""
        if (key := (question, key_of(node), self.keep_fp32.isdisjoint(node.sources))) not in self._answers:
            self._answers[key] = question(node, self)
        return cast(T, self._answers[key])

    def sampled(self, size: Index) -> list[int]:
        return [max(ix.evaluate(size, sample), 1) for sample in self.samples]

    def typical(self, size: Index) -> int:
        return max(ix.evaluate(size, self.samples[len(self.samples) // 2]), 1)
