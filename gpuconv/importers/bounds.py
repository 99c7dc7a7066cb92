"""Refuses a model that passes a cap, from its outline alone and before anything is built."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from gpuconv.caps import MAX_DEPTH, MAX_ELEMENTS, MAX_NODES, MAX_RANK, MAX_SPARSE_BYTES
from gpuconv.errors import ModelError, UnsupportedError

Body = TypeVar("Body", bound=Hashable)


def check_shape(what: str, shape: Sequence[object]) -> None:
    """An empty tensor is bounded too, since kernels still work with its other sizes."""
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"{what} has {len(shape):,} axes, and the limit is {MAX_RANK}")
    sizes = [size for size in shape if type(size) is int and size >= 0]
    if len(sizes) != len(shape):
        raise ModelError(f"{what} has the shape {list(shape)}; export the model again")
    if math.prod(filter(None, sizes)) > MAX_ELEMENTS:
        raise UnsupportedError(f"{what} has the shape {sizes}, which is more than {MAX_ELEMENTS:,} elements")


def check_sparse(tensors: Iterable[tuple[str, Sequence[int]]]) -> None:
    """Takes names and shapes. Their zeros are written out, so a few bytes of a file could ask for any memory."""
    total = 0
    for name, shape in tensors:
        check_shape(f"sparse tensor {name!r}", shape)
        total += 4 * math.prod(shape)
        if total > MAX_SPARSE_BYTES:
            raise UnsupportedError(
                f"with {name!r}, the model's sparse tensors take more than {MAX_SPARSE_BYTES:,} bytes once they are "
                "dense; export it with dense weights"
            )


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise UnsupportedError(
            f"the model has more than {MAX_NODES:,} nodes, counting a function at each call; export it in parts"
        )


def too_deep() -> UnsupportedError:
    return UnsupportedError(f"the model's subgraphs or functions nest more than {MAX_DEPTH} deep; flatten them")


def check_nesting(roots: Iterable[Body], outline: Callable[[Body], tuple[int, Iterable[Body]]]) -> None:
    """Bound the model as it is with every call inlined. `outline` gives a body's node count, and what it calls."""
    measured: dict[Body, tuple[int, int]] = {}  # the nodes and the levels that a call stands for

    def measure(body: Body, callers: tuple[Body, ...]) -> tuple[int, int]:
        if body in callers:
            raise ModelError("the model's functions or subgraphs refer to themselves; export it without recursion")
        if len(callers) + measured.get(body, (0, 0))[1] > MAX_DEPTH:
            raise too_deep()
        if body not in measured:
            (nodes, callees), levels = outline(body), 0
            check_node_count(nodes)
            for callee in callees:
                inner = measure(callee, (*callers, body))
                nodes, levels = nodes + inner[0], max(levels, inner[1] + 1)
                check_node_count(nodes)
            measured[body] = nodes, levels
        return measured[body]

    for root in roots:
        measure(root, ())
