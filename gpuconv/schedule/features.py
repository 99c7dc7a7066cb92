"""Variants that use optional features of a GPU, over the same weights as the plain one."""

import dataclasses
from collections.abc import Iterator
from itertools import combinations

from gpuconv.ir import ops
from gpuconv.ir.dtypes import FLOAT32, UINT32, Encoding
from gpuconv.ir.expr import Load
from gpuconv.ir.few_rows import MatVec
from gpuconv.ir.graph import Graph, Uses, with_loads
from gpuconv.ir.nodes import Map, MatMul, Node, Operand, Reduce, Stored
from gpuconv.ir.rounded import Rounded
from gpuconv.schedule.dots import is_exact, may_round, with_rounded_rows
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.tiling.gemm_tiles import multiplies_halves
from gpuconv.schedule.tiling.tiles import ReduceTile
from gpuconv.schedule.tiling.unit_tiles import holds_halves, plain_us, uses_dots, uses_matrix_units
from gpuconv.schedule.variant import Variant
from gpuconv.target import DOTS, HALF, MATRIX, PROFILES, SUBGROUPS

_WORTH_SCALING_US = 200
LONG_PLAN = 1500  # steps, past which dispatches bound a run, and finer variants would only multiply the conversion
_MATRIX_WORKGROUP_BYTES = 48 << 10  # every GPU with such units grants this


def with_features(graph: Graph, plain: Variant, kernels: list[Kernel]) -> Iterator[Variant]:
    """One for each set of features that a browser may offer and the graph can use. `kernels` are the plain plan's."""

    def variant(*features: str) -> Variant:
        return dataclasses.replace(plain, features=tuple(sorted(set(features))))

    shares = (isinstance(k.anchor, MatVec) or (isinstance(k.tile, ReduceTile) and k.tile.shuffles) for k in kernels)
    halves, dots = variant(HALF), variant(DOTS)
    uses = {
        SUBGROUPS: len(kernels) <= LONG_PLAN and any(shares),
        HALF: any(multiplies_halves(kernel.anchor, halves) for kernel in kernels),
        DOTS: any(uses_dots(node, dots) for node in graph.nodes),
    }
    useful = [name for name, used in uses.items() if used and name in plain.gpu.features]
    yield from (variant(*each) for count in range(len(useful)) for each in combinations(useful, count + 1))
    if plain.half and MATRIX in plain.gpu.features:
        units = variant(MATRIX, HALF, SUBGROUPS, *useful)
        if plain.limits.max_workgroup_bytes == PROFILES["web"].max_workgroup_bytes:
            limits = dataclasses.replace(plain.limits, max_workgroup_bytes=_MATRIX_WORKGROUP_BYTES)
            units = dataclasses.replace(units, limits=limits)
        if any(uses_matrix_units(node, units) or _is_worth_scaling(node, units) for node in graph.nodes):
            yield units


def _is_worth_scaling(node: Node, variant: Variant) -> bool:
    if MATRIX not in variant.features or not isinstance(node, MatMul) or node.depth % 4 or node.dtype != FLOAT32:
        return False
    a, b = node.operands
    plain = isinstance(a.body, Load) and not a.body.lookups and a.body.node.shape[-1] % 4 == 0 and not holds_halves(a)
    wanted = plain and holds_halves(b) and variant.keep_fp32.isdisjoint(node.sources)
    return wanted and plain_us(node, variant) > _WORTH_SCALING_US


def scaled_to_halves(graph: Graph, variant: Variant) -> Graph:
    """Activations of unknown size reach matrix units scaled by a power of two, so that none overflows or vanishes.

    before:  x ─ matmul
    after:   x ─ × 2ⁿ as float16 ─ matmul ─ ÷ 2ⁿ, with n from the largest of x
    """

    def scale_to_halves(node: Node, uses: Uses) -> Node | None:
        if not _is_worth_scaling(node, variant):
            return None
        [source] = node.operands[0].inputs
        x, names = source.read(), node.sources[:1]
        exponents = Operand(x.shape, (x.body.bitcast(UINT32) >> 23) & 255)
        peak = ops.clamp(Reduce(operands=(exponents,), op="max", count=len(x.shape), sources=names).at([]), 15, 253)
        scaled = Operand(x.shape, x.body * ((268 - peak) << 23).bitcast(FLOAT32))
        halves = Stored(operands=(scaled,), sources=names, encoding=Encoding.FLOAT16)
        sums = dataclasses.replace(
            with_loads(node, lambda load: halves.at(load.indices) if load.node is source else None),
            encoding=Encoding.WORD,
        )
        result = Operand(node.shape, sums.read().body * ((peak - 14) << 23).bitcast(FLOAT32))
        return Map(operands=(result,), sources=node.sources, encoding=node.encoding)

    return graph.rewrite(scale_to_halves) if MATRIX in variant.features else graph


class Rounding:
    """A rewrite that gives the products which may round their rows the rounded ones."""

    def __init__(self, variant: Variant) -> None:
        self._variant, self._made = variant, dict[tuple[Operand, bool], Rounded]()

    def round_rows(self, node: Node, uses: Uses) -> Node | None:
        wanted = isinstance(node, MatMul) and uses_dots(node, self._variant) and may_round(node) and not is_exact(node)
        return with_rounded_rows(node, self._made) if wanted and isinstance(node, MatMul) else None
