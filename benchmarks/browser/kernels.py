"""Single operators against the GPU's own ceilings, by timestamps, with some results checked against numpy."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import gpuconv
from benchmarks.browser.launch import call
from benchmarks.timing import error

NAMES = ("matvec-int4", "matvec-fp16", "attention-64", "attention-128", "product-4096")
_WORDS, _DEPTH, _TOKENS, _SIDE = 128256, 4096, 2048, 4096


def export(name: str, site: Path) -> None:
    random, (kind, size), weights = np.random.default_rng(0), name.split("-"), {}

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    if kind == "attention":
        heads = 2048 // int(size)
        inputs = {key: normal(1, heads, _TOKENS, int(size)) for key in "qkv"}
        node, (q, k, v) = (
            helper.make_node("Attention", [*"qkv"], ["y"], is_causal=1),
            (x[0, -1] for x in inputs.values()),
        )
        scores = np.exp(q.astype(float) @ k.T / int(size) ** 0.5) * np.tri(_TOKENS)
        expected = (scores / scores.sum(1, keepdims=True) @ v).ravel()
        first, work = (heads - 1) * expected.size, 2 * heads * _TOKENS * (_TOKENS + 1) * int(size)
    elif size == "int4":
        codes = np.frombuffer(random.bytes(_WORDS * _DEPTH // 2), np.uint8).reshape(_WORDS, -1, 16)
        inputs, weights = (
            {"x": normal(1, _DEPTH)},
            {"w": codes, "s": np.float32(np.float16(normal(_WORDS, _DEPTH // 32)))},
        )
        sizes = {"K": _DEPTH, "N": _WORDS, "bits": 4, "block_size": 32}
        node = helper.make_node("MatMulNBits", [*"xws"], ["y"], domain="com.microsoft", **sizes)
        values = (np.stack([codes[-512:] & 15, codes[-512:] >> 4], -1).reshape(512, -1, 32) - 8.0) * weights["s"][
            -512:, :, None
        ]
        expected, first, work = (
            values.reshape(512, -1) @ inputs["x"][0],
            _WORDS - 512,
            codes.size + 2 * weights["s"].size,
        )
    else:
        rows, columns = (1, _WORDS) if kind == "matvec" else (_SIDE, _SIDE)
        tall = np.float16(normal(_DEPTH + columns // 256, 256))  # each stretch of columns is a window of this
        w = np.concatenate([tall[n : n + _DEPTH] for n in range(columns // 256)], 1)
        inputs, weights = {"x": normal(rows, _DEPTH)}, {"w": w}
        node = helper.make_node("MatMul", ["x", "wide"], ["y"])
        expected, first = inputs["x"][-1].astype(float) @ w[:, -512:].astype(float), rows * columns - 512
        work = w.nbytes if kind == "matvec" else 2 * _SIDE**3
    nodes = [helper.make_node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT)] * ("wide" in node.input) + [node]
    declared = [helper.make_tensor_value_info(key, TensorProto.FLOAT, x.shape) for key, x in inputs.items()]
    constants = [numpy_helper.from_array(x, key) for key, x in weights.items()]
    graph = helper.make_graph(nodes, name, declared, [helper.make_empty_tensor_value_info("y")], constants)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), site / "model")
    for key, x in inputs.items():
        x.tofile(site / f"{key}.bin")
    picks = random.integers(expected.size, size=400)
    (site / "case.json").write_text(json.dumps([work, (first + picks).tolist(), expected[picks].tolist()]))


def convert(site: Path, _: str) -> None:
    gpuconv.convert(site / "model", precision="fp16" if "product" in site.name else "fp32").save(site / "bundle")


def measure(name: str, site: Path, _: object) -> dict[str, float]:
    work, places, expected = json.loads((site / "case.json").read_text())
    result = call(site, "/pages/kernels.js", "time", "product" in name, places)
    row = {
        "ms": result["ms"],
        "rate": work / result["ms"] / 1e6,
        "error": error(np.array(result["y"]), np.array(expected)),
    }
    return row | ({"copy": result["copy"]} if "matvec" in name else {})


def show(name: str, row: dict[str, float]) -> None:
    rate = row["rate"]
    speed = (
        f"{rate:.0f} GB/s, {rate / row['copy']:.0%} of a copy's {row['copy']:.0f}"
        if "copy" in row
        else f"{rate / 1e3:.1f} TFLOP/s"
    )
    print(f"{name:15}{row['ms']:6.3f} ms, {speed}, error {row['error']:.0e}", flush=True)


def faults(name: str, row: dict[str, float]) -> list[str]:
    return [] if row["error"] <= (1e-3 if "product" in name else 1e-4) else [f"{name} is wrong"]
