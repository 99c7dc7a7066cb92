"""Runs a function of `Value`s on arrays."""

from gpuconv.ir import interpreter
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.verifier import verify


def trace(function, *inputs):
    """The function's graph, for inputs given as (shape, dtype)."""
    builder = Builder()
    results = function(*(builder.input(str(n), shape, dtype) for n, (shape, dtype) in enumerate(inputs)))
    graph = builder.finish({str(n): y for n, y in enumerate([results] if isinstance(results, Value) else results)})
    verify(graph)
    return graph


def run(graph, *arrays):
    results = list(interpreter.run(graph, {str(n): array for n, array in enumerate(arrays)}).values())
    return results[0] if len(results) == 1 else results


def apply(function, *arrays):
    return run(trace(function, *((array.shape, array.dtype) for array in arrays)), *arrays)
