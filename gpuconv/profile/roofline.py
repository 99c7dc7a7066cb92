"""The most that an adapter can compute and move, and how near to that each kernel comes.

The ceilings are measured on generated models that go through the whole compiler, so they exist for every
target, and are what gpuconv's best kernels reach rather than what a data sheet says.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from gpuconv.gpus import GPUS
from gpuconv.profile.repeats import repeat
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.feed import check_inputs
from gpuconv.runtime.session import Session
from gpuconv.runtime.variants import class_of
from gpuconv.target import DOTS, HALF, MATRIX, SUBGROUPS

_LONG_ENOUGH_MS = 4.0  # a probe grows until it takes this long, which is soon on a software adapter
_PRODUCT, _PRODUCT_SIDES = "y = MatMul(x, w)", (128, 512, 2048)
_PASS, _PASS_SIDES = "y = Neg(x)", (512, 1024, 2048, 4096)  # the last is 64 MiB each way, more than a GPU's cache
# Where workgroup memory is emulated, arithmetic that stays in registers is several times faster than a product.
_DEGREE = 12
_POLYNOMIAL = " ".join(
    ["p0 = Neg(x)", *(f"m{n} = Mul(p{n}, x) p{n + 1} = Add(m{n}, x)" for n in range(_DEGREE)), f"y = Neg(p{_DEGREE})"]
)
# The norm gives the product activations that are known to fit float16.
_NORMED_PRODUCT = "a = LayerNormalization(x, g, g) y = MatMul(a, w)"
_ARITHMETIC: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "fp16": ({"arithmetic": "fp16"}, (HALF,)),
    "int8": ({"arithmetic": "int8"}, (DOTS,)),
    "matrix": ({"precision": "fp16"}, (MATRIX, HALF, SUBGROUPS)),
}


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


@cache
def measure_arithmetic(name: str, adapter: Adapter) -> float:
    """The GFLOP/s of a product in fp16, in int8, or on matrix units."""
    from gpuconv.api import convert

    options, features = _ARITHMETIC[name]
    gpu = dataclasses.replace(GPUS[class_of(adapter)], features=features)
    for side in _PRODUCT_SIDES:
        model, data = _probe(_NORMED_PRODUCT, side)
        bundle = convert(model, gpu=gpu, **options)
        with Session(bundle, "webgpu", adapter, features=features) as session:
            session.run({"x": data})
            kernels = (session.program.manifest.kernels[step.kernel] for step in session.plan.steps)
            own = [kernel.kind == "matmul" for kernel in kernels]
            passes = repeat(lambda: session.program.time_kernels({}), 0.15, 3, 50)
        if (ms := min(sum(compress(times, own)) for times in passes)) >= _LONG_ENOUGH_MS:
            break
    return 2 * side**3 / max(ms, 1e-6) / 1e6


def _probe(nodes: str, side: int) -> tuple[Any, np.ndarray]:
    """A small model on square matrices, and its input."""
    import onnx

    square = f"float[{side}, {side}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> probe ({square} x) => ({square} y) {{ {nodes} }}'
    )
    data = np.random.default_rng(0).random((side, side), np.float32)
    for name, array in ("w", data), ("g", data[0]):
        if any(name in node.input for node in model.graph.node):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model, data


def _time(nodes: str, side: int, target: str, adapter: Adapter) -> float:
    """The best time of its kernels."""
    from gpuconv.api import convert

    model, data = _probe(nodes, side)
    bundle = convert(model, targets=[target])
    with Session(bundle, target=target, adapter=adapter) as session:
        session.run({"x": data})
        _, sizes = check_inputs(bundle.manifest, {"x": data})
        return min(repeat(lambda: session.program.time_steady(sizes), 0.15, 3, 50))


def place(kernel: Mapping[str, Any], ceilings: Mapping[str, Any]) -> dict[str, Any]:
    """Which ceiling a kernel lies under, the time that it allows, and the share of that speed which is reached."""
    peak = ceilings.get("arithmetic", {}).get(kernel.get("arithmetic"), ceilings["gflops_per_s"])
    floors = {
        "compute": kernel["flops"] / peak / 1e6,
        "memory": kernel["bytes"] / ceilings["gb_per_s"] / 1e6,
        "launch": ceilings["dispatch_ms"],
    }
    bound = max(floors, key=floors.__getitem__)
    return {
        "bound": bound,
        "roof_ms": floors[bound],
        "efficiency": floors[bound] / kernel["ms"] if kernel["ms"] else None,
    }
