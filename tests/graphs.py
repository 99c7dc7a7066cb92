"""Builds graphs for tests, and runs them on a target."""

import numpy as np
import onnx
import onnxruntime

import gpuconv
from gpuconv.api import choose_destinations
from gpuconv.bundle.store import check_contents
from gpuconv.bundle.validate import check_manifest
from gpuconv.compiler import compile_graph
from gpuconv.ir import interpreter
from gpuconv.ir.builder import Builder


def trace(function, *arrays, shapes=None):
    """The graph of a function of tensors, and the feed for it. `shapes` may make dimensions symbolic."""
    builder = Builder()
    feed = {f"x{number}": np.asarray(array) for number, array in enumerate(arrays)}
    shapes = shapes or [array.shape for array in feed.values()]
    results = function(*(builder.input(name, shape, array.dtype) for (name, array), shape in zip(feed.items(), shapes)))
    results = results if isinstance(results, list | tuple) else [results]
    return builder.finish({f"y{number}": value for number, value in enumerate(results)}), feed


def loadable(bundle):
    """The checks that `load` makes must never refuse what `convert` made."""
    check_manifest(bundle.manifest)
    check_contents(bundle)
    return bundle


def bundle_of(graph, target="webgpu", **options):
    return loadable(compile_graph(graph, choose_destinations([target], **options)))


def run(bundle, feed):
    with gpuconv.Session(loadable(bundle)) as session:
        return session.run(feed)


def error(actual, expected):
    """The largest error over the largest expected value."""
    assert actual.shape == expected.shape
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    return np.abs(actual - expected).max(initial=0) / max(np.abs(expected).max(initial=0), 1e-30)


def assert_matches_interpreter(bundle, graph, *feeds, tolerance=1e-4):
    """The oracle is numpy in float64, on the graph as it was before any pass."""
    with gpuconv.Session(bundle) as session:
        for feed in feeds:
            actual = session.run(feed)
            for name, expected in interpreter.run(graph, feed, wide=True).items():
                assert error(actual[name], expected) <= (tolerance if expected.dtype.kind == "f" else 0), name


def parse(text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> model {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(data), name) for name, data in weights.items()
    )
    return model


def reference(model, feed):
    """What onnxruntime computes, with its own rewrites off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, options
    )
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed)))


def normal(random, *shape):
    return random.standard_normal(shape).astype(np.float32)
