"""The most that an adapter can compute and move, and how near to that each kernel comes.

The ceilings are measured on generated models that go through the whole compiler, so they exist for every
target, and are what gpuconv's best kernels reach rather than what a data sheet says.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from gpuconv.profile.repeats import repeat
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.feed import check_inputs
from gpuconv.runtime.session import Session

_LONG_ENOUGH_MS = 4.0  # a probe grows until it takes this long, which is soon on a software adapter
_PRODUCT, _PRODUCT_SIDES = "y = MatMul(x, w)", (128, 512, 2048)
_PASS, _PASS_SIDES = "y = Neg(x)", (512, 1024, 2048, 4096)  # the last is 64 MiB each way, more than a GPU's cache
# Where workgroup memory is emulated, arithmetic that stays in registers is several times faster than a product.
_DEGREE = 12
_POLYNOMIAL = " ".join(
    ["p0 = Neg(x)", *(f"m{n} = Mul(p{n}, x) p{n + 1} = Add(m{n}, x)" for n in range(_DEGREE)), f"y = Neg(p{_DEGREE})"]
)


@cache
def measure_ceilings(target: str, adapter: Adapter) -> dict[str, float]:
    """The best GFLOP/s, the GB/s of an elementwise pass, and the time of a dispatch that does next to nothing."""

    def rate(nodes: str, sides: tuple[int, ...], work: Callable[[int], int]) -> float:
        for side in sides:
            ms = _time(nodes, side, target, adapter)
            if ms >= _LONG_ENOUGH_MS:
                break
        return work(side) / max(ms, 1e-6) / 1e6

    return {
        "gflops_per_s": max(
            rate(_PRODUCT, _PRODUCT_SIDES, lambda side: 2 * side**3),
            rate(_POLYNOMIAL, _PASS_SIDES[1:2], lambda side: 2 * _DEGREE * side**2),
        ),
        "gb_per_s": rate(_PASS, _PASS_SIDES, lambda side: 8 * side**2),
        "dispatch_ms": _time(_PASS, 4, target, adapter),
    }


def _time(nodes: str, side: int, target: str, adapter: Adapter) -> float:
    """The best time of a small model's kernels on square matrices."""
    import onnx

    from gpuconv.api import convert

    square = f"float[{side}, {side}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> probe ({square} x) => ({square} y) {{ {nodes} }}'
    )
    data = np.random.default_rng(0).random((side, side), np.float32)
    if "w" in model.graph.node[0].input:
        model.graph.initializer.append(onnx.numpy_helper.from_array(data, "w"))
    bundle = convert(model, targets=[target])
    with Session(bundle, target=target, adapter=adapter) as session:
        session.run({"x": data})
        _, sizes = check_inputs(bundle.manifest, {"x": data})
        return min(repeat(lambda: session.program.time_steady(sizes), 0.15, 3, 50))


def place(kernel: Mapping[str, Any], ceilings: Mapping[str, float]) -> dict[str, Any]:
    """Which ceiling a kernel lies under, the time that it allows, and the share of that speed which is reached."""
    floors = {
        "compute": kernel["flops"] / ceilings["gflops_per_s"] / 1e6,
        "memory": kernel["bytes"] / ceilings["gb_per_s"] / 1e6,
        "launch": ceilings["dispatch_ms"],
    }
    bound = max(floors, key=floors.__getitem__)
    return {
        "bound": bound,
        "roof_ms": floors[bound],
        "efficiency": floors[bound] / kernel["ms"] if kernel["ms"] else None,
    }
