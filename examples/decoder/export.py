"""Exports a Hugging Face decoder with its key-value cache: python export.py [MODEL] [OUT.onnx]

It needs torch and transformers. The file takes new tokens and the cache so far, and gives the logits of the last
token and the longer cache.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, DynamicCache

DEFAULT = "distilbert/distilgpt2"


class WithCache(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, *past):
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        seen = torch.arange(past[0].shape[2] + tokens.shape[1])
        places = seen[past[0].shape[2] :]
        mask = (seen > places[:, None]).float()[None, None] * torch.finfo(torch.float32).min
        result = self.model(
            tokens, past_key_values=cache, attention_mask=mask, position_ids=places[None], logits_to_keep=1
        )
        return result.logits[0, 0], *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(name=DEFAULT, path="decoder.onnx"):
    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager", dtype=torch.float32).eval()
    tokens = torch.arange(3)[None]
    with torch.no_grad():
        past = [part for layer in model(tokens).past_key_values.layers for part in (layer.keys, layer.values)]
    pasts, presents = ([f"{stem}.{n}" for n in range(len(past))] for stem in ("past", "present"))
    torch.onnx.export(
        WithCache(model),
        (tokens[:, :2], *past),
        path,
        input_names=["tokens", *pasts],
        output_names=["logits", *presents],
        dynamic_axes={"tokens": {1: "new"}, **{name: {2: "seen"} for name in pasts}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    export(*sys.argv[1:])
