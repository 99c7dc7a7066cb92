"""Samples for a model that was given none: a decoder writes its own, and another gets made-up ones."""

import dataclasses
import json
from collections.abc import Sequence

import numpy as np

from gpuconv.bundle.manifest import Entry, Tensor
from gpuconv.calibrate.outputs import log_softmax
from gpuconv.calibrate.player import BESIDE_TOKENS, Player, Sample, span, token_feed
from gpuconv.calibrate.running import running
from gpuconv.importers.decoders import names
from gpuconv.ir.index import high
from gpuconv.passes.matching import embeddings
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.sources.text import TextFiles

_LENGTH, ANSWER = 128, 32  # tokens of a text, and of one that follows a source
_COMMON = 2000  # tokenizers give their commonest words the first ids
_SIDE, _FREE = 256, 64


def can_write(player: Player) -> bool:
    return bool(player.tokens) and player.chunk[0] == 1 and player.longest >= 8


def blank(player: Player, tokens: int) -> list[Sample]:
    """Room for a decoder to write about that many."""
    return [Sample({})] * max(tokens // min(_LENGTH, player.longest), 1)


def written(
    player: Player,
    samples: Sequence[Sample],
    text: TextFiles | None,
    seed: int,
    adapter: int | str | Adapter | None,
    progress: Progress,
) -> list[Sample]:
    """Those that have no tokens get what the decoder draws, at a temperature of 1."""
    if not can_write(player) or all(sample.tokens for sample in samples):
        return list(samples)
    random, results = np.random.default_rng(seed), list[Sample]()
    start = (json.loads(text.settings)["start"] if text else None) or [0]
    with running(player.model, adapter, progress, exact=False) as plain:
        for sample in samples:
            progress("writing samples", len(results), len(samples))
            run = player.carried(plain, {})
            for entry, feed in player.runs(sample) if not sample.tokens else ():
                run(entry, feed)
            tokens = list(start) if player.inputs else [int(random.integers(min(_COMMON, player.words)))]
            for seen in range(0 if sample.tokens else min(ANSWER if player.inputs else _LENGTH, player.longest) - 1):
                logits = run(player.main, player.step(tokens[seen : seen + 1], seen))[names.LOGITS]
                chances = np.exp(log_softmax(logits.reshape(1, -1).astype(np.float64))[0]).cumsum()
                tokens += [int(chances[:-1].searchsorted(random.random()))][: seen + 2 - len(tokens)]
            own = Sample.of(sample.inputs, sample.tokens or tokens)
            results.append(dataclasses.replace(own, digest=sample.digest or own.digest))
    return results


def made_up(player: Player, count: int, seed: int) -> list[Sample]:
    """Noise, which shows how large a model's tensors are and how far their errors carry, though not what they mean."""
    random, entry = np.random.default_rng(seed), player.entries[0]
    loads = (
        load for each in player.model.entries for node in each.graph.nodes for load in embeddings(node, short=True)
    )
    words = max((high(load.node.shape[0]) for load in loads), default=2)
    samples = []
    for _ in range(count):
        tokens = random.integers(0, player.words, [min(_FREE, player.longest)]).tolist() if player.tokens else []
        inputs = {tensor.name: _noise(entry, tensor, random) for tensor in player.inputs}
        for tensor in (tensor for tensor in player.inputs if tensor.name in names.TOKENS and tensor.shape):
            ids = random.integers(0, words, inputs[tensor.name].shape[-1:]).tolist()
            inputs |= token_feed(entry, [t for t in player.inputs if t is tensor or t.name in BESIDE_TOKENS], ids)
        samples.append(Sample.of(inputs, tokens))
    return samples


def _noise(entry: Entry, tensor: Tensor, random: np.random.Generator) -> np.ndarray:
    """Wide integers are usually indices or masks, so they are 1."""
    wanted = [_SIDE if tensor.image else _FREE if axis else 1 for axis in range(len(tensor.shape))]
    spans = (span(entry, dim) for dim in tensor.shape)
    shape = [next((n for n in sizes if n >= size), sizes[-1]) for sizes, size in zip(spans, wanted)]
    dtype = np.dtype(tensor.dtype.replace("bfloat16", "float32"))
    if tensor.image:
        shape, dtype = [*shape, 3], np.dtype(np.uint8)
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return (np.clip(_clouds(shape, random) * 60 + 120, 0, 255) + np.iinfo(dtype).min).astype(dtype)
    return _clouds(shape, random).astype(dtype) if dtype.kind == "f" else np.ones(shape, dtype)


def _clouds(shape: Sequence[int], random: np.random.Generator) -> np.ndarray:
    """Normal noise. With two long axes or more it has patches of every size, as a photograph does."""
    sizes = [1 << n for n in range(7)] if sum(side >= 28 for side in shape) > 1 and len(shape) > 2 else [1]
    total = np.zeros(shape)
    for size in sizes:
        places = [np.arange(side) // (size if side >= 28 else 1) for side in shape]
        total += random.standard_normal([len(np.unique(each)) for each in places])[np.ix_(*places)]
    return total / len(sizes) ** 0.5
