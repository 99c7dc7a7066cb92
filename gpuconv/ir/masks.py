"""What a score says of a key before its product is known, so that attention need not read the keys that are hidden."""

from collections.abc import Sequence

from gpuconv.ir.dtypes import BOOL, FLOAT32
from gpuconv.ir.expr import Choose, Const, Expr, Op, Param, choose, const, walk
from gpuconv.ir.index import Index
from gpuconv.ir.ops import where

HIDDEN = -6e4  # exporters hide a key with −inf, or with the least float32 or float16
VISIBLE = -3e4  # beside one key above this, all that are hidden have no weight at all
_NONE = const(0, FLOAT32)


class Within(Expr):
    """A score, with the keys from `first` up to `stop`, outside which its query gives no weight."""

    def _setup(self, score: Expr, first: Expr, stop: Expr) -> None:
        self._describe(score.dtype, (score, first, stop))

    def rebuild(self, args: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return Within(*args)


def mask_of(score: Expr) -> Expr | None:
    """What is added to the product, or stands in its place. None if the score shows no mask."""
    return None if (mask := _mask(score)) is _NONE or isinstance(mask, Const) or mask.has_checks else mask


def _mask(x: Expr) -> Expr:
    if not _has_product(x):
        return x
    if isinstance(x, Choose) or (isinstance(x, Op) and x.name == "select"):
        condition, a, b = x.args
        pick = choose if isinstance(x, Choose) else where
        return _NONE if _has_product(condition) or condition.dtype != BOOL else pick(condition, _mask(a), _mask(b))
    if isinstance(x, Op) and x.name == "add":
        return _mask(x.args[0]) + _mask(x.args[1])
    if isinstance(x, Op) and x.name == "sub" and not _has_product(x.args[1]):
        return _mask(x.args[0]) - x.args[1]
    return _NONE


def _has_product(x: Expr) -> bool:
    return any(isinstance(part, Param) for part in walk(x))
