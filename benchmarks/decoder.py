"""Greedy decoding with a GPT-2-sized model, beside onnxruntime's WebGPU provider. Both keep the cache on the device.

The cache has a fixed size, which lets the peer use graph capture. Usage: python -m benchmarks.decoder
"""

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import gpuconv
from benchmarks import peers

LAYERS, HEADS, WIDTH, WORDS, TOKENS = 12, 12, 768, 50257, 128
CACHE = {f"past{number}": f"present{number}" for number in range(2 * LAYERS)}
EMPTY = np.zeros((HEADS, TOKENS, WIDTH // HEADS), np.float32)
Step = Callable[[int, int], np.ndarray]  # from a token and its position to the logits


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        norm, linear = torch.nn.LayerNorm, torch.nn.Linear
        self.project = torch.nn.Sequential(norm(WIDTH), linear(WIDTH, 3 * WIDTH))
        self.merge = linear(WIDTH, WIDTH)
        self.mlp = torch.nn.Sequential(
            norm(WIDTH), linear(WIDTH, 4 * WIDTH), torch.nn.GELU("tanh"), linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x, keys, values, here, mask):
        q, k, v = (part.reshape(HEADS, 1, -1) for part in self.project(x).split(WIDTH, -1))
        keys, values = torch.where(here, k, keys), torch.where(here, v, values)
        weights = torch.softmax(q @ keys.transpose(1, 2) / (WIDTH // HEADS) ** 0.5 + mask, -1)
        x = x + self.merge((weights @ values).reshape(1, WIDTH))
        return x + self.mlp(x), keys, values


class Decoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = torch.nn.Embedding(WORDS, WIDTH), torch.nn.Embedding(TOKENS, WIDTH)
        self.blocks = torch.nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = torch.nn.Sequential(torch.nn.LayerNorm(WIDTH), torch.nn.Linear(WIDTH, WORDS, bias=False))
        self.register_buffer("slots", torch.arange(TOKENS, dtype=torch.int32))

    def forward(self, token, position, *cache):
        here, mask = (self.slots == position)[:, None], (self.slots > position).float() * -1e9
        x, present = self.words(token) + self.places(position), []
        for block, keys, values in zip(self.blocks, cache[::2], cache[1::2]):
            x, *pair = block(x, keys, values, here, mask)
            present += pair
        return self.head(x), *present


def export(path: Path) -> None:
    torch.manual_seed(0)
    example = (*(torch.tensor([n], dtype=torch.int32) for n in range(2)), *(torch.tensor(EMPTY) for _ in CACHE))
    names = {"input_names": ["token", "position", *CACHE], "output_names": ["logits", *CACHE.values()]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(Decoder().eval(), example, path, opset_version=17, dynamo=False, **names)


def ours(path: Path, limits: str) -> Step:
    session = gpuconv.Session(gpuconv.convert(path, limits=limits, state=CACHE))

    def step(token: int, position: int) -> np.ndarray:
        start = {} if position else dict.fromkeys(CACHE, EMPTY)
        return session.run({"token": np.int32([token]), "position": np.int32([position]), **start})["logits"]

    return step


def theirs(path: Path, capture: bool) -> Step:
    """Two caches take turns, each with a graph of its own. The mask hides what an earlier text left in them."""
    import onnxruntime

    session = peers.webgpu_session(path, capture)

    def tensor(array: np.ndarray) -> object:
        value = session.create_ortvalue_from_shape_and_type(array.shape, array.dtype.type, "webgpu")
        value.update_inplace(array)
        return value

    scalars = {name: tensor(np.int32([0])) for name in ("token", "position")}
    logits, caches = tensor(np.zeros((1, WORDS), np.float32)), [[tensor(EMPTY) for _ in CACHE] for _ in range(2)]
    turns = [(session.io_binding(), onnxruntime.RunOptions()) for _ in range(2)]
    for turn, (binding, options) in enumerate(turns):
        options.add_run_config_entry("gpu_graph_id", str(turn))
        for name, value in [*scalars.items(), *zip(CACHE, caches[turn])]:
            binding.bind_ortvalue_input(name, value)
        for name, value in [("logits", logits), *zip(CACHE.values(), caches[1 - turn])]:
            binding.bind_ortvalue_output(name, value)

    def step(token: int, position: int) -> np.ndarray:
        for value, number in zip(scalars.values(), (token, position)):
            value.update_inplace(np.int32([number]))
        session.run_with_iobinding(*turns[position % 2])
        return logits.numpy()

    return step


def generate(step: Step) -> tuple[list[int], float]:
    tokens, start = [464], time.perf_counter()
    for position in range(TOKENS):
        tokens.append(int(step(tokens[-1], position).argmax()))
    return tokens, TOKENS / (time.perf_counter() - start)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        export(path := Path(folder, "decoder.onnx"))
        sides = {
            "gpuconv, adapter": lambda: ours(path, "adapter"),
            "gpuconv, web": lambda: ours(path, "web"),
            "onnxruntime": lambda: theirs(path, False),
            "onnxruntime, captured": lambda: theirs(path, True),
        }
        texts = []
        for name, load in sides.items():
            step = load()
            runs = [generate(step) for _ in range(4)][1:]
            texts.append(runs[-1][0])
            rate = statistics.median(rate for _, rate in runs)
            print(
                f"{name:22}{rate:7.0f} tokens/s, {len(set(texts[-1]))} distinct, same text: {texts[-1] == texts[0]}",
                flush=True,
            )
    if any(text != texts[0] for text in texts):
        raise SystemExit("the texts differ")


if __name__ == "__main__":
    main()
