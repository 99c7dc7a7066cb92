"""Finds a few nodes whose staying in float32 brings a float16 conversion within the tolerance."""

from collections.abc import Sequence
from typing import Any

from gpuconv.profile.verify.locate import Search
from gpuconv.profile.verify.tensors import Tensor

_TRIALS = 24  # each is a conversion and a run


def nodes_to_keep(search: Search) -> dict[str, Any] | None:
    """The list for --keep-fp32, and the error measured with it. Nothing, if no list is enough."""
    subject = search.subject
    known = {source for node in subject.graph().nodes for source in node.sources}
    errors: dict[frozenset[Tensor], float] = {}

    def nodes(ends: Sequence[Tensor]) -> list[str]:
        inside = {tensor for end in ends for tensor in search.tensors.span(end, search.ends)[1]}
        found = (tensor.source for tensor in search.tensors.all if tensor in inside and tensor.source in known)
        return list(dict.fromkeys([*sorted(subject.destination.keep_fp32), *found]))

    def passes(ends: Sequence[Tensor]) -> bool:
        if (key := frozenset(ends)) not in errors:
            search.progress("choosing nodes to keep in float32", len(errors), None)
            errors[key] = subject.error(subject.convert(keep_fp32=frozenset(nodes(ends))), search.reference.outputs)
        return errors[key] <= search.tolerance

    # Keep twice as many kernels each time, the riskiest first, and then give back those that were not needed.
    ranked = sorted(search.ends, key=lambda end: -search.risk.get(end, 0))
    count = 1
    while not passes(kept := ranked[:count]):
        if count >= len(ranked):
            return None
        count *= 2
    size = len(kept) // 2
    while size:
        for start in reversed(range(0, len(kept), size)):
            fewer = kept[:start] + kept[start + size :]
            if fewer and len(errors) < _TRIALS and passes(fewer):
                kept = fewer
        size //= 2
    return {"nodes": nodes(kept), "error": errors[frozenset(kept)]}
