"""The tokenizer and its settings, as a bundle carries them."""

import json
from dataclasses import dataclass, replace
from typing import Any

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Text
from gpuconv.bundle.store import describe_blob
from gpuconv.sources.graphs import Graphs
from gpuconv.sources.names import CONFIG
from gpuconv.text import decode

# What transformers does where generation_config.json is silent.
_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}


@dataclass(frozen=True)
class TextFiles:
    tokenizer: bytes
    settings: bytes
    vocabulary: int

    def added_to(self, bundle: Bundle) -> Bundle:
        blobs = describe_blob("tokenizer", "json", self.tokenizer), describe_blob("text", "json", self.settings)
        text = Text(len(bundle.blobs), len(bundle.blobs) + 1, self.vocabulary)
        manifest = replace(bundle.manifest, blobs=[*bundle.manifest.blobs, *blobs], text=text)
        return Bundle(manifest, [*bundle.blobs, self.tokenizer, self.settings])


def text_files(graphs: Graphs) -> TextFiles | None:
    if not (tokenizer := graphs.config("tokenizer.json")):
        return None
    config = graphs.config("special_tokens_map.json") | graphs.config("tokenizer_config.json")
    tokens = {key: value.get("content") if isinstance(value, dict) else value for key, value in config.items()}
    generation = generation_config(graphs)
    sampling = {key: generation.get(key, usual) for key, usual in _SAMPLING.items()}
    start = [generation.get(key) for key in ("decoder_start_token_id", "forced_bos_token_id")]
    settings = {
        "tokens": {key: value for key, value in tokens.items() if key.endswith("_token") and isinstance(value, str)},
        "template": _template(graphs, config),
        "start": [token for token in start if token is not None] if graphs.encoder else [],
        "sampling": (sampling if generation.get("do_sample") else {"temperature": 0})
        | {"repetition_penalty": generation.get("repetition_penalty", 1.0)},
    }
    if graphs.config("sentence_bert_config.json").get("do_lower_case"):
        steps = [{"type": "Lowercase"}, *filter(None, [tokenizer.get("normalizer")])]
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": steps}
    known = len(tokenizer["model"]["vocab"])
    vocabulary = min(known, graphs.config(CONFIG).get("vocab_size") or known)
    return TextFiles(_compact(tokenizer | {"padding": None, "truncation": None}), _compact(settings), vocabulary)


def generation_config(graphs: Graphs) -> dict[str, Any]:
    """Older repositories keep these settings in the model's config."""
    config = graphs.config(CONFIG)
    parts = config.get("decoder"), config, graphs.config("generation_config.json")
    return {key: value for part in parts if isinstance(part, dict) for key, value in part.items() if value is not None}


def _template(graphs: Graphs, config: dict[str, Any]) -> str | None:
    if path := graphs.path("chat_template.jinja"):
        return decode(path.read_bytes())
    found = config.get("chat_template")
    if isinstance(found, list):
        return next((each.get("template") for each in found if each.get("name") == "default"), None)
    return found


def _compact(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")
