"""The models that are timed. They are exported on the spot with seeded weights, so nothing is downloaded."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torchvision

Workload = tuple[torch.nn.Module, torch.Tensor]


class FirstToken(torch.nn.Module):
    """A BERT encoder, from token ids to the hidden state of the first token."""

    def __init__(self, **config: int) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.model = BertModel(BertConfig(attn_implementation="eager", **config))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        embedded = self.model.embeddings(input_ids=ids)
        return self.model.encoder(embedded).last_hidden_state[:, 0]


class Products(torch.nn.Module):
    """Eight 4096³ products. The input and the output are vectors, so that transfers do not count."""

    def __init__(self) -> None:
        super().__init__()
        pairs = ((torch.nn.Linear(4096, 4096, bias=False), torch.nn.ReLU()) for _ in range(8))
        self.chain = torch.nn.Sequential(*(layer for pair in pairs for layer in pair))

    def forward(self, column: torch.Tensor) -> torch.Tensor:
        return self.chain(torch.sin(column * column.T)).amax(dim=0)


def vision(name: str, batch: int, size: int = 224) -> Workload:
    """A fresh model's head may be zero, and its batch norms let activations fade, which would hide any error."""
    model = torchvision.models.get_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        elif isinstance(layer, torch.nn.Linear) and not layer.weight.any():
            torch.nn.init.normal_(layer.weight, std=0.02)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, size, size))
    return model, torch.randn(batch, 3, size, size)


def encoder(batch: int, length: int, **config: int) -> Workload:
    return FirstToken(**config), torch.randint(30000, (batch, length))


_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
_ODD = {"hidden_size": 312, "num_hidden_layers": 4, "num_attention_heads": 12, "intermediate_size": 1200}

MAIN: dict[str, Callable[[], Workload]] = {
    "sgemm": lambda: (Products(), torch.randn(4096, 1)),
    "resnet50-b1": lambda: vision("resnet50", 1),
    "resnet50-b32": lambda: vision("resnet50", 32),
    "mobilenetv2-b1": lambda: vision("mobilenet_v2", 1),
    "vit-b16-b1": lambda: vision("vit_b_16", 1),
    "minilm-1x128": lambda: encoder(1, 128, **_MINILM),
    "bert-8x128": lambda: encoder(8, 128),
}
# Other architectures, at sizes that are multiples of no tile.
OTHERS: dict[str, Callable[[], Workload]] = {
    "efficientnet-b0-3x203": lambda: vision("efficientnet_b0", 3, 203),
    "convnext-tiny-1x236": lambda: vision("convnext_tiny", 1, 236),
    "resnext50-5x199": lambda: vision("resnext50_32x4d", 5, 199),
    "densenet121-1x221": lambda: vision("densenet121", 1, 221),
    "tinybert-3x77": lambda: encoder(3, 77, **_ODD),
}
WORKLOADS = MAIN | OTHERS


def build(name: str) -> Workload:
    torch.manual_seed(0)
    model, x = WORKLOADS[name]()
    return model.eval(), x


class InHalf(torch.nn.Module):
    """A model in float16, between a float32 input and output."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model.half()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x.half() if x.is_floating_point() else x).float()


def _write(model: torch.nn.Module, x: torch.Tensor, path: Path, **options: object) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model, (x,), path, input_names=["x"], output_names=["y"], opset_version=17, dynamo=False, **options
        )


def export(name: str, folder: Path) -> None:
    """Write NAME.onnx, and NAME.npz with an input x and PyTorch's float32 result y."""
    torch.set_num_threads(4)
    model, x = build(name)
    _write(model, x, folder / f"{name}.onnx")
    with torch.no_grad():
        np.savez(folder / f"{name}.npz", x=x.numpy(), y=model(x).numpy())


def export_half(name: str, path: Path) -> None:
    model, x = build(name)
    _write(InHalf(model).cuda().eval(), x.cuda(), path)


def export_symbolic(name: str, path: Path) -> None:
    """With the second axis of the input called `length`."""
    _write(*build(name), path, dynamic_axes={"x": {1: "length"}})
