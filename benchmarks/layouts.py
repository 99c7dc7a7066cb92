"""What WebGL gains from the sgemm rewrites and from RGBA packing, and what splitting costs, on a 1024³ product.

Usage: python -m benchmarks.layouts
"""

import statistics

import numpy as np

import gpuconv
from benchmarks.timing import error
from gpuconv.compiler import compile_graph
from gpuconv.ir.builder import Builder
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.nn.linear import matmul
from gpuconv.options import Destination
from gpuconv.target import MIB, Limits

SIZE = 1024
CASES = {
    "webgl, neither": Destination("webgl", sgemm_rewrites=False, rgba=False),
    "webgl, rewrites alone": Destination("webgl", rgba=False),
    "webgl, RGBA alone": Destination("webgl", sgemm_rewrites=False),
    "webgl, both": Destination("webgl"),
    "webgl, max_texture_size=256": Destination("webgl", Limits(max_texture_size=256)),
    "webgpu": Destination("webgpu"),
    "webgpu, max_binding_bytes=1MiB": Destination("webgpu", Limits(max_binding_bytes=MIB)),
}


def main() -> None:
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    builder = Builder()
    graph = builder.finish({"y": matmul(builder.input("x", a.shape, FLOAT32), builder.constant(b))})
    for name, destination in CASES.items():
        with gpuconv.Session(compile_graph(graph, [destination])) as session:
            wrong = error(session.run({"x": a})["y"], a.astype(np.float64) @ b)
            ms = statistics.median(session.program.time_steady({}) for _ in range(9))
            print(
                f"{name:32}{ms:8.3f} ms {len(session.plan.steps):3} steps  error {wrong:.0e}  {session.adapter.name}",
                flush=True,
            )
        if not wrong < 1e-5:
            raise SystemExit(f"{name} is wrong")


if __name__ == "__main__":
    main()
