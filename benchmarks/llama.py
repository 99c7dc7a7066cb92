"""Decoders with seeded weights, as onnxruntime's model builder ships them: float16, 4-bit blocks, a growing cache."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    shared: int  # heads of keys and values
    head: int
    hidden: int
    words: int
    accuracy_level: int = 0  # 4 lets a runtime round the activations to 8 bits


CONTEXT = 8448
SHAPES = {
    "llama-135m": Shape(30, 576, 9, 3, 64, 1536, 49152),
    "llama-1.1b": Shape(22, 2048, 32, 4, 64, 5632, 32000),
    "llama-1.1b-int8": Shape(22, 2048, 32, 4, 64, 5632, 32000, 4),
    "qwen-0.6b": Shape(28, 1024, 16, 8, 128, 3072, 151936),
    "tiny": Shape(2, 64, 4, 2, 16, 128, 1024),
}


def write(shape: Shape, path: Path, *, trained: bool = False) -> None:
    """As `trained`, its weights are still floats, and its last product shares the table."""
    random, graph = np.random.default_rng(0), helper.make_graph([], "decoder", [], [])

    def node(kind: str, *inputs: str | np.ndarray, results: list[str] | None = None, **attributes: object) -> str:
        stem, (domain, _, kind) = f"n{len(graph.node)}", kind.rpartition(".")
        names = [x if isinstance(x, str) else f"{stem}.{number}" for number, x in enumerate(inputs)]
        graph.initializer.extend(numpy_helper.from_array(x, name) for x, name in zip(inputs, names) if x is not name)
        graph.node.append(helper.make_node(kind, names, results or [stem], stem, domain=domain, **attributes))
        return graph.node[-1].output[0]

    def project(x: str, depth: int, columns: int) -> str:
        if trained:
            return node("MatMul", x, np.float16(random.standard_normal((depth, columns), np.float32) * depth**-0.5))
        codes = np.frombuffer(random.bytes(columns * depth // 2), np.uint8)
        codes = (
            codes | 8 * (codes & 15 == 0).view(np.uint8) | 128 * (codes < 16).view(np.uint8)
        )  # so that their mean is 8
        scales = random.uniform(0.12, 0.36, columns * depth // 32) * depth**-0.5
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": 32, "accuracy_level": shape.accuracy_level}
        return node("com.microsoft.MatMulNBits", x, codes.reshape(columns, -1, 16), np.float16(scales), **sizes)

    def gain() -> np.ndarray:
        return np.float16(random.uniform(0.8, 1.2, shape.width))

    def joined(stream: str, x: str) -> tuple[str, str]:
        results = [f"{x}.normed", "", "", f"{x}.sum"]
        node("com.microsoft.SkipSimplifiedLayerNormalization", stream, x, gain(), results=results, epsilon=1e-5)
        return results[3], results[0]

    def declare(where: object, name: str, kind: int, *dims: int | str) -> None:
        where.append(helper.make_tensor_value_info(name, kind, dims))

    declare(graph.input, "input_ids", TensorProto.INT64, 1, "new")
    declare(graph.input, "attention_mask", TensorProto.INT64, 1, "total")
    declare(graph.output, "logits", TensorProto.FLOAT, 1, 1, shape.words)
    count = node("ReduceSum", "attention_mask", np.int64([1]), keepdims=0)
    ends = node("Sub", count, np.int64([1])), node("Gather", node("Shape", "attention_mask"), np.array(1))
    angles = np.arange(CONTEXT)[:, None] * 1e4 ** -(np.arange(shape.head // 2) / (shape.head // 2))
    common = [node("Cast", end, to=TensorProto.INT32) for end in ends]
    for name, function in ("cos", np.cos), ("sin", np.sin):
        graph.initializer.append(numpy_helper.from_array(np.float16(function(angles)), name))
    table = np.float16(random.standard_normal((shape.words, shape.width), np.float32) * (0.1 if trained else 1))
    stream = node("Gather", table, "input_ids")
    x = node("SimplifiedLayerNormalization", stream, gain(), epsilon=1e-5)
    for layer in range(shape.layers):
        past, present = (
            [f"{stem}.{layer}.{part}" for part in ("key", "value")] for stem in ("past_key_values", "present")
        )
        for where, names, length in (graph.input, past, "seen"), (graph.output, present, "total"):
            for name in names:
                declare(where, name, TensorProto.FLOAT16, 1, shape.shared, length, shape.head)
        parts = [project(x, shape.width, heads * shape.head) for heads in (shape.heads, shape.shared, shape.shared)]
        settings = {"num_heads": shape.heads, "kv_num_heads": shape.shared, "do_rotary": 1}
        inputs = *parts, *past, *common, "cos", "sin"
        mixed = node("com.microsoft.GroupQueryAttention", *inputs, results=[f"mixed{layer}", *present], **settings)
        stream, x = joined(stream, project(mixed, shape.heads * shape.head, shape.width))
        gate, up = (project(x, shape.width, shape.hidden) for _ in range(2))
        gated = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        stream, x = joined(stream, project(gated, shape.hidden, shape.width))
    last = node("Slice", x, *np.int64([[-1], [2**62], [1]]))
    scores = node("MatMul", last, table.T.copy()) if trained else project(last, shape.width, shape.words)
    node("Cast", scores, results=["logits"], to=TensorProto.FLOAT)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
