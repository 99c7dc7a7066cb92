"""Decoders, as one graph for the prompt and for later steps, with the cache under its usual names."""

from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from gpuconv.errors import UnsupportedError
from gpuconv.sources.pytorch.feeds import Feed
from gpuconv.sources.pytorch.tracing import Function, Input, Tensors

PAST, PRESENT = "past_key_values", "present"
_STEPS = [{"new": 3, "seen": 5}, {"new": 4, "seen": 0}, {"new": 1, "seen": 9}]


def decoder(model: Any) -> Function:
    def call(inputs: Tensors) -> Tensors:
        cache = _cache(inputs, "")
        logits = model(input_ids=inputs["input_ids"], cache=cache, use_cache=True).logits
        return {"logits": logits, **_named(cache, PRESENT, "")}

    tokens = torch.zeros(1, 2, dtype=torch.int64)
    _require_plain(model, getattr(model(input_ids=tokens, use_cache=True), "cache", None))
    model(input_ids=tokens, cache=(first := DynamicCache()), use_cache=True)
    return Function(model, call, {"input_ids": _tokens(model), **_pasts(first, "", "seen")}, _STEPS)


def encoder_and_decoder(model: Any, feed: Feed) -> tuple[Function, Function]:
    """The encoder gives the cross-attention's cache, and the decoder reads nothing else of it."""

    def step(tokens: torch.Tensor, hidden: torch.Tensor, own: DynamicCache, cross: DynamicCache) -> torch.Tensor:
        cache, encoded = EncoderDecoderCache(own, cross), BaseModelOutput(last_hidden_state=hidden)
        return model(decoder_input_ids=tokens, encoder_outputs=encoded, cache=cache, use_cache=True).logits

    def start(inputs: Tensors) -> tuple[torch.Tensor, DynamicCache, DynamicCache]:
        """A first step fills the cache. The export drops all of that step which the cache does not need."""
        hidden, own, cross = model.get_encoder()(**feed.arguments(inputs))[0], DynamicCache(), DynamicCache()
        step(torch.zeros(1, 1, dtype=torch.int64), hidden, own, cross)
        return hidden, own, cross

    def decode(inputs: Tensors) -> Tensors:
        own, cross = _cache(inputs, "decoder."), _cache(inputs, "encoder.")
        unread = torch.zeros(1, inputs[f"{PAST}.0.encoder.key"].shape[2], hidden.shape[2])
        return {"logits": step(inputs["input_ids"], unread, own, cross), **_named(own, PRESENT, "decoder.")}

    encoder = Function(model, lambda inputs: _named(start(inputs)[2], PRESENT, "encoder."), feed.inputs, feed.trials)
    (hidden, own, cross), (other, _, _) = (start(encoder.samples(sizes)) for sizes in feed.trials)
    _require_plain(model, cross)
    lengths = hidden.shape[1], other.shape[1]
    axis = lengths[0] if lengths[0] == lengths[1] else "source"
    inputs = {"input_ids": _tokens(model), **_pasts(own, "decoder.", "seen"), **_pasts(cross, "encoder.", axis)}
    sizes = [{**steps, "source": lengths[number > 0]} for number, steps in enumerate(_STEPS)]
    return encoder, Function(model, decode, inputs, sizes)


def _require_plain(model: Any, cache: Any) -> None:
    layers = getattr(cache, "layers", None)
    if not layers or any(getattr(getattr(layer, "keys", None), "ndim", 0) != 4 for layer in layers):
        raise UnsupportedError(
            f"{type(model).__name__} keeps other state than keys and values; export it to ONNX yourself, "
            "and name that state with --state"
        )


def _tokens(model: Any) -> Input:
    return Input([1, "new"], model.config.get_text_config(decoder=True).vocab_size)


def _named(cache: Any, stem: str, side: str) -> Tensors:
    return {
        f"{stem}.{number}.{side}{part}": tensor
        for number, layer in enumerate(cache.layers)
        for part, tensor in (("key", layer.keys), ("value", layer.values))
    }


def _pasts(cache: DynamicCache, side: str, length: int | str) -> dict[str, Input]:
    return {name: Input([1, x.shape[1], length, x.shape[3]]) for name, x in _named(cache, PAST, side).items()}


def _cache(inputs: Tensors, side: str) -> DynamicCache:
    """Every layer keeps all its keys. One with a sliding window still masks those outside it."""
    cache: Any = DynamicCache()
    while (stem := f"{PAST}.{len(cache.layers)}.{side}") + "key" in inputs:
        keys, values = inputs[stem + "key"], inputs[stem + "value"]
        cache.update(keys[:, :, :0], values[:, :, :0], len(cache.layers))
        cache.layers[-1].keys, cache.layers[-1].values = keys, values  # `update` would put a copy in the graph
    return cache
