"""Pools over images [N, *space, C]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT64, Scalar, extremes
from gpuconv.ir.expr import Expr, all_of, choose, const, index_value, lookup, within
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe, flatten, unflatten
from gpuconv.nn.movement import pad
from gpuconv.nn.reduction import is_extreme


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis. With `ceil`, the last one may overhang the padding."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: Index = 0
    after: Index = 0
    ceil: bool = False

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def places(self, extent: Index) -> Index:
        """The size of the output."""
        room = extent + self.before + self.after - self.span
        if not self.ceil:
            return room // self.stride + 1
        places = ix.ceil_div(room, self.stride) + 1
        if ix.at_most(self.after + self.stride, self.span):
            return places
        # A last window that would start in the padding is dropped.
        return ix.maximum(places - 1, ix.minimum(places, ix.ceil_div(extent + self.before, self.stride)))

    def source(self, place: Index, tap: Index) -> Index:
        """The position in the image, which may lie outside it."""
        return place * self.stride + tap * self.dilation - self.before

    def taps_between(self, place: Index, start: Index, stop: Index) -> Index:
        first = self.source(place, 0)
        skipped = ix.ceil_div(ix.maximum(start - first, 0), self.dilation)
        return ix.ceil_div(ix.minimum(stop - first, self.span), self.dilation) - skipped


def max_pool(x: Value, windows: Sequence[Window]) -> Value:
    return _pool("max", x, windows, extremes(x.dtype)[0])


def sum_pool(x: Value, windows: Sequence[Window]) -> Value:
    return _pool("add", x, windows, 0)


def average_pool(x: Value, windows: Sequence[Window], count_padding: bool = False) -> Value:
    """What a window overhangs beyond the padding never counts."""
    total = sum_pool(x, windows)

    def element(*i: Index) -> Expr:
        count = const(1, x.dtype)
        for window, place, extent in zip(windows, i[1:], x.shape[1:]):
            start, stop = (-window.before, extent + window.after) if count_padding else (0, extent)
            full = not window.ceil and (count_padding or window.before == window.after == 0)
            count *= index_value(window.size if full else window.taps_between(place, start, stop), x.dtype)
        return total[i] / count

    return x.builder.map(total.shape, element)


def max_pool_positions(x: Value, maxima: Value, windows: Sequence[Window], number: Callable[..., Index]) -> Value:
    """`number(*position)` of the first element of each window that equals its maximum."""
    sizes = [window.size for window in windows]
    taps = ix.product(sizes)

    def candidate(*i: Index) -> Expr:
        place, tap = i[: x.rank], i[x.rank :]
        source = [window.source(p, t) for window, p, t in zip(windows, place[1:], tap)]
        found = is_extreme(x[place[0], *source, place[-1]], maxima[place])
        none = index_value(taps)
        inside = all_of(list(map(within, source, x.shape[1:])))
        return choose(inside, ops.where(found, index_value(flatten(tap, sizes)), none), none)

    first = x.builder.reduce("min", maxima.shape, sizes, candidate)

    def element(*i: Index) -> Expr:
        tap = unflatten(lookup(first[i], taps), sizes)
        return index_value(number(i[0], *(w.source(p, t) for w, p, t in zip(windows, i[1:], tap)), i[-1]), INT64)

    return x.builder.map(maxima.shape, element)


def _pool(op: str, x: Value, windows: Sequence[Window], fill: Scalar) -> Value:
    if x.rank != len(windows) + 2 or any(min(w.size, w.stride, w.dilation) < 1 for w in windows):
        raise ModelError(f"a window of {describe([w.size for w in windows])} does not fit an image {describe(x.shape)}")
    space = [window.places(extent) for window, extent in zip(windows, x.shape[1:])]
    for places in space:
        x.builder.require_at_most(1, places, "the image is smaller than the window")
    widths = [(w.before, w.after + (w.stride - 1 if w.ceil else 0)) for w in windows]
    padded = pad(x, [(0, 0), *widths, (0, 0)], fill)

    def element(*i: Index) -> Expr:
        place, tap = i[: x.rank], i[x.rank :]
        return padded[place[0], *(w.source(p, t) + w.before for w, p, t in zip(windows, place[1:], tap)), place[-1]]

    return x.builder.reduce(op, (x.shape[0], *space, x.shape[-1]), [window.size for window in windows], element)
