"""Appends a sentence-transformers model's own layers to the ONNX graph of its transformer."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpuconv.errors import UnsupportedError
from gpuconv.sources.repository import Repository

OUTPUT = "sentence_embedding"
_MODES = {  # in the order in which sentence-transformers joins them
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = {"Identity": "Identity", "Tanh": "Tanh", "ReLU": "Relu", "Sigmoid": "Sigmoid"}


def layers(repository: Repository) -> list[tuple[str, str]]:
    """The kind and the folder of each layer after the transformer. A model that does not pool has none."""
    found = [(each["type"].rpartition(".")[2], each["path"]) for each in repository.read("modules.json")]
    return found[1:] if any(kind == "Pooling" for kind, _ in found) else []


def layer_files(repository: Repository) -> list[str]:
    names = [f"{folder}/{name}" for _, folder in layers(repository) for name in ("config.json", "model.safetensors")]
    return [name for name in ("modules.json", *names) if name in repository.files]


def add_pooling(path: Path, repository: Repository) -> None:
    """Rewrite the file, so that its one output is the embedding."""
    model = onnx.load(path, load_external_data=False)
    graph = _Graph(model)
    x = model.graph.output[0].name
    for kind, folder in layers(repository):
        config = repository.read(f"{folder}/config.json")
        if kind == "Pooling":
            modes = config.get("pooling_mode") or [m for m, key in _MODES.items() if config.get(f"pooling_mode_{key}")]
            x = graph.add("Concat", *(graph.pool(x, mode) for mode in np.atleast_1d(modes or "mean")), axis=-1)
        elif kind == "Normalize":
            norm = graph.add("Sqrt", graph.reduce("Sum", graph.add("Mul", x, x), 1, keep=True))
            x = graph.add("Div", x, graph.add("Max", norm, np.float32(1e-12)))
        elif kind == "Dense":
            x = _dense(graph, x, repository, folder)
        elif kind != "Dropout":
            raise UnsupportedError(f"{repository.label} has a {kind} layer after its transformer, which is unsupported")
    for node in model.graph.node:  # some files have pooled already, in a way of their own
        for names in node.input, node.output:
            names[:] = [f"{name}.own" if name == OUTPUT else name for name in names]
    model.graph.node.append(helper.make_node("Identity", [x], [OUTPUT], OUTPUT))
    del model.graph.output[:]
    model.graph.output.append(helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, [None, None]))
    path.write_bytes(model.SerializeToString())


def _dense(graph: "_Graph", x: str, repository: Repository, folder: str) -> str:
    from safetensors.numpy import load_file

    activation = repository.read(f"{folder}/config.json").get("activation_function", "Tanh").rpartition(".")[2]
    if f"{folder}/model.safetensors" not in repository.files or activation not in _ACTIVATIONS:
        raise UnsupportedError(
            f"the layer {folder} of {repository.label} needs its weights in model.safetensors, "
            f"and an activation among {', '.join(_ACTIVATIONS)}"
        )
    weights = load_file(repository.path(f"{folder}/model.safetensors"))
    x = graph.add("MatMul", x, weights["linear.weight"].T.astype(np.float32))
    x = graph.add("Add", x, weights["linear.bias"].astype(np.float32)) if "linear.bias" in weights else x
    return graph.add(_ACTIVATIONS[activation], x)


class _Graph:
    """Adds nodes as the model's own opset spells them."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = model.graph
        self.opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))

    def add(self, op: str, *inputs: Any, **attributes: Any) -> str:
        names = [
            x if isinstance(x, str) else self.add("Constant", value=numpy_helper.from_array(np.asarray(x)))
            for x in inputs
        ]
        name = f"pooling/{op}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def reduce(self, op: str, x: str, axis: int, *, keep: bool = False) -> str:
        if self.opset >= (13 if op == "Sum" else 18):
            return self.add(f"Reduce{op}", x, np.array([axis], np.int64), keepdims=int(keep))
        return self.add(f"Reduce{op}", x, axes=[axis], keepdims=int(keep))

    def pool(self, tokens: str, mode: str) -> str:
        if mode not in _MODES:
            raise UnsupportedError(f"pooling by {str(mode)!r} is unsupported; choose from {', '.join(_MODES)}")
        if mode == "cls":
            return self.add("Gather", tokens, np.int64(0), axis=1)
        mask = self.add("Cast", "attention_mask", to=onnx.TensorProto.FLOAT)
        shares = mask = self.add("Reshape", mask, np.array([0, 0, 1], np.int64))
        if mode == "max":
            is_token = self.add("Greater", mask, np.float32(0))
            return self.reduce("Max", self.add("Where", is_token, tokens, np.float32(-1e9)), 1)
        if mode == "weightedmean":
            shares = self.add("Mul", self.add("CumSum", mask, np.int64(1)), mask)
        elif mode == "lasttoken":
            later = self.add("CumSum", mask, np.int64(1), reverse=1, exclusive=1)
            shares = self.add("Where", self.add("Greater", later, np.float32(0)), np.float32(0), mask)
        count = self.add("Max", self.reduce("Sum", shares, 1), np.float32(1e-9))
        total = self.reduce("Sum", self.add("Mul", tokens, shares), 1)
        return self.add("Div", total, self.add("Sqrt", count) if mode == "mean_sqrt_len_tokens" else count)
