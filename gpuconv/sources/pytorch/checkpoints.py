"""Exports a transformers checkpoint, with its tokenizer and the settings that transformers fills in."""

from pathlib import Path
from typing import Any

import torch
import transformers

from gpuconv.errors import ModelError
from gpuconv.sources.pytorch.decoders import decoder, encoder_and_decoder
from gpuconv.sources.pytorch.feeds import LOCAL, find_feed
from gpuconv.sources.pytorch.tracing import Function, Tensors, export_function

_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")


@torch.no_grad()
def export_checkpoint(folder: Path, out: Path, *, headless: bool) -> None:
    """With `headless`, the one output is the tokens' states."""
    torch.manual_seed(0)
    model = _load(folder, headless)
    model.config.to_json_file(out / "config.json", use_diff=False)
    _save_tokenizer(folder, out)
    if headless or not model.can_generate():
        main = _one_pass(model, folder, out, headless)
    elif model.config.is_encoder_decoder:
        encoder, main = encoder_and_decoder(model, find_feed(model.get_encoder(), folder, out, batched=False))
        export_function(encoder, out / "encode.onnx")
    else:
        main = decoder(model)
    export_function(main, out / "model.onnx")


def _load(folder: Path, headless: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, **LOCAL)
    named = getattr(transformers, (config.architectures or ["AutoModel"])[0], None)
    kind: Any = transformers.AutoModel
    if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
        kind = named if not headless or named.__name__.endswith("EncoderModel") else kind
    elif config.is_encoder_decoder and config.architectures and not headless:  # a class that has been renamed
        kind = transformers.AutoModelForSeq2SeqLM
    elif config.model_type == "timm_wrapper" and config.num_labels and not headless:  # timm's configs name no class
        kind = transformers.AutoModelForImageClassification
    # Eager attention is two products around a softmax, which the compiler fuses. It also overrules a config that
    # names a kernel to download.
    model, report = kind.from_pretrained(
        folder,
        use_safetensors=True,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
        **LOCAL,
    )
    if missing := sorted(name for name in report["missing_keys"] if not (headless and "pooler" in name)):
        raise ModelError(
            f"{type(model).__name__} needs weights that the checkpoint lacks, such as {missing[0]}; "
            "name the class that saved it under `architectures` in config.json"
        )
    return model.eval()


def _save_tokenizer(folder: Path, out: Path) -> None:
    """As transformers runs it, which may differ from the repository's tokenizer.json."""
    if any(any(folder.glob(pattern)) for pattern in _VOCABULARIES):
        transformers.AutoTokenizer.from_pretrained(folder, **LOCAL).save_pretrained(out)


def _one_pass(model: Any, folder: Path, out: Path, headless: bool) -> Function:
    feed = find_feed(model, folder, out, batched=True)
    for config in model.config, model.config.get_text_config():
        config.use_cache = False

    def call(inputs: Tensors) -> Tensors:
        results = model(**feed.arguments(inputs), return_dict=True)
        outputs = {name: value for name, value in results.items() if isinstance(value, torch.Tensor)}
        if headless:
            return {"last_hidden_state": outputs["last_hidden_state"]}
        has_head = any("logits" in name for name in outputs)
        return {name: value for name, value in outputs.items() if not (has_head and "hidden_state" in name)}

    return Function(model, call, feed.inputs, feed.trials)
