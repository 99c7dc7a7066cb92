"""Exports a function of named tensors to ONNX, and checks the file at sizes that were not traced."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir
import onnxruntime
import torch
from transformers.exporters.exporter_onnx import OnnxConfig, OnnxExporter

from gpuconv.errors import ModelError
from gpuconv.sources.pytorch.files import save

Tensors = dict[str, torch.Tensor]
Sizes = Mapping[str, int]

_TOLERANCE = 1e-3  # of the largest value: a trace that took the wrong path is off by far more


@dataclass(frozen=True)
class Input:
    """A free axis has a name. Tokens are drawn from below `vocabulary`."""

    shape: Sequence[int | str]
    vocabulary: int | None = None
    is_mask: bool = False

    def sample(self, sizes: Sizes) -> torch.Tensor:
        shape = [sizes[axis] if isinstance(axis, str) else axis for axis in self.shape]
        if self.is_mask:
            mask = torch.ones(shape, dtype=torch.int64)
            mask[1:, shape[1] // 2 + 1 :] = 0
            return mask
        return torch.randint(self.vocabulary, shape) if self.vocabulary else torch.randn(shape) / 2


@dataclass(frozen=True)
class Function:
    """It is traced at the first of the `sizes`, where no free axis may be 0 or 1, or as long as another."""

    model: torch.nn.Module
    call: Callable[[Tensors], Tensors]
    inputs: Mapping[str, Input]
    sizes: Sequence[Sizes]

    def samples(self, sizes: Sizes) -> Tensors:
        return {name: each.sample(sizes) for name, each in self.inputs.items()}


class _Flat(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.model, self.function = function.model, function

    def forward(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        return list(self.function.call(dict(zip(self.function.inputs, inputs))).values())


@torch.no_grad()
def export_function(function: Function, path: Path) -> None:
    torch.manual_seed(0)
    samples = function.samples(function.sizes[0])
    outputs = list(function.call(samples))
    free = [
        {number: torch.export.Dim.AUTO for number, axis in enumerate(each.shape) if isinstance(axis, str)}
        for each in function.inputs.values()
    ]
    config = OnnxConfig(dynamic_shapes={"inputs": free}, opset_version=20)
    model, _ = OnnxExporter().export_program(_Flat(function).eval(), {"inputs": list(samples.values())}, config)
    fixed: dict[str, int] = {}  # axes that the model turns out to need at one size
    for value, (name, each) in zip(model.graph.inputs, function.inputs.items(), strict=True):
        pairs = list(zip(value.shape or (), each.shape))
        fixed |= {axis: size for size, axis in pairs if isinstance(size, int) and isinstance(axis, str)}
        value.name, value.shape = name, onnx_ir.Shape(size if isinstance(size, int) else axis for size, axis in pairs)
    for value, name in zip(model.graph.outputs, outputs, strict=True):
        value.name = name
    save(model, path)
    del model
    _check(function, path, [{**sizes, **fixed} for sizes in function.sizes])


def _check(function: Function, path: Path, trials: Sequence[Sizes]) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    for sizes in trials[1:] or trials:
        samples = function.samples(sizes)
        results = session.run(None, {name: tensor.numpy() for name, tensor in samples.items()})
        for actual, (name, expected) in zip(results, function.call(samples).items()):
            require_close(actual, expected.numpy(), f"its output {name!r} at the sizes {dict(sizes)}")


def require_close(actual: np.ndarray, expected: np.ndarray, what: str) -> None:
    bound = _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    if actual.shape != expected.shape or not np.allclose(actual, expected, 0, bound, equal_nan=True):
        raise ModelError(f"the export differs from PyTorch in {what}; export the model to ONNX some other way")
