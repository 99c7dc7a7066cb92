"""What a transformers model is fed, as its own tokenizer and processors tell."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from gpuconv.errors import UnsupportedError
from gpuconv.sources.pytorch.audio import front_end
from gpuconv.sources.pytorch.tracing import Input, Tensors

LOCAL = {"local_files_only": True, "trust_remote_code": False}


@dataclass
class Feed:
    """`arguments` turns the graph's inputs into the model's. Each free axis has a size to trace and one to check."""

    inputs: dict[str, Input] = field(default_factory=dict)
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    arguments: Callable[[Tensors], Tensors] = dict

    @property
    def trials(self) -> list[dict[str, int]]:
        return [{axis: pair[number] for axis, pair in self.sizes.items()} for number in range(2)]


def find_feed(model: Any, folder: Path, out: Path, *, batched: bool) -> Feed:
    """It leaves the settings of the processor in `out`. `model` is the part that reads the inputs."""
    takes, feed = inspect.signature(model.forward).parameters, Feed()
    batch: int | str = "batch" if batched else 1
    if batched:
        feed.sizes["batch"] = 2, 1
    if "pixel_values" in takes:
        _add_picture(feed, batch, folder, out)
    elif model.main_input_name in ("input_features", "input_values"):
        _add_audio(feed, batch, model.main_input_name, folder, out)
    if "input_ids" in takes and (not feed.inputs or hasattr(model.config, "text_config")):
        _add_text(feed, model, takes, batched)
    if not feed.inputs:
        raise UnsupportedError(
            f"{type(model).__name__} takes {model.main_input_name}, which is no text, picture or sound; "
            "pass the module to gpuconv.convert with example_inputs"
        )
    return feed


def _add_text(feed: Feed, model: Any, takes: Any, batched: bool) -> None:
    config = model.config.get_text_config()
    shape: list[int | str] = ["texts" if feed.inputs else "batch", "sequence"] if batched else [1, "source"]
    feed.inputs["input_ids"] = Input(shape, config.vocab_size)
    if batched and "attention_mask" in takes:
        feed.inputs["attention_mask"] = Input(shape, is_mask=True)
    if batched and "token_type_ids" in takes and getattr(config, "type_vocab_size", 0) > 1:
        feed.inputs["token_type_ids"] = Input(shape, config.type_vocab_size)
    feed.sizes |= {axis: pair for axis, pair in zip(shape, [(3, 2), (7, 13)]) if isinstance(axis, str)}


def _add_picture(feed: Feed, batch: int | str, folder: Path, out: Path) -> None:
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(folder, backend="pil", **LOCAL)
    if timm := getattr(processor, "data_config", None):  # this one saves nothing, and has words of its own
        _, height, width = timm["input_size"]
        settings = {"size": int(min(height, width) / timm["crop_pct"]), "crop_size": [height, width]}
        settings |= {"do_center_crop": True, "image_mean": timm["mean"], "image_std": timm["std"]}
        settings["resample"] = 3 if timm["interpolation"] == "bicubic" else 2
        (out / "preprocessor_config.json").write_text(json.dumps(settings), "utf-8")
    else:
        processor.save_pretrained(out)
    pictures = np.zeros((300, 400, 3), np.uint8), np.zeros((370, 330, 3), np.uint8)
    wide, tall = (processor(picture, return_tensors="pt")["pixel_values"].shape[1:] for picture in pictures)
    if wide != tall:
        feed.sizes |= {"height": (wide[-2], tall[-2]), "width": (wide[-1], tall[-1])}
    feed.inputs["pixel_values"] = Input([batch, *(wide if wide == tall else (*wide[:-2], "height", "width"))])


def _add_audio(feed: Feed, batch: int | str, name: str, folder: Path, out: Path) -> None:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **LOCAL)
    extractor.save_pretrained(out)
    rate = extractor.sampling_rate
    if compute := front_end(extractor):
        feed.inputs["audio"], feed.sizes["samples"] = Input([batch, "samples"]), (rate, rate * 3 // 4)
        feed.arguments = lambda inputs: {name: compute(inputs["audio"])}
        return
    noise = np.random.default_rng(0).standard_normal(rate, np.float32)
    long, short = (extractor(x, sampling_rate=rate, return_tensors="np")[name].shape for x in (noise, noise[4000:]))
    feed.inputs[name] = Input([batch, *(a if a == b else "frames" for a, b in zip(long[1:], short[1:]))])
    feed.sizes["frames"] = max(zip(long, short), key=lambda pair: pair[0] - pair[1])
