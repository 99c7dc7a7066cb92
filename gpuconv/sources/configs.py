"""Chooses ranges, the context and the picture's preprocessing from a repository's configs."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from gpuconv.caps import MAX_CONTEXT
from gpuconv.importers import detect_format
from gpuconv.importers.decoders.names import is_past
from gpuconv.options import Range, ShapeSpec
from gpuconv.sources.defaults import Defaults
from gpuconv.sources.graphs import Graphs, declared_shapes
from gpuconv.sources.names import CONFIG
from gpuconv.sources.text import generation_config

# Memory is planned for the largest sizes, so these cap what a config allows.
_MOST_TEXTS, _MOST_TOKENS, _MOST_CONTEXT, _MOST_SECONDS = 16, 512, 2048, 30
_POSITIONS = ("max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len")
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_SUPPRESSED = ("begin_suppress_tokens", 1), ("suppress_tokens", MAX_CONTEXT)  # each with the steps that it lasts
_BICUBIC = 3  # Pillow's number for it

Axes = Sequence[tuple[str, Range]]  # a name for each axis of an input, in case the file has none, and its range


def choose_defaults(graphs: Graphs) -> Defaults:
    if detect_format(graphs.model) != "onnx":
        return Defaults()
    inputs = declared_shapes(graphs.model)
    is_decoder = "input_ids" in inputs and any(map(is_past, inputs))
    if is_decoder:
        inputs = declared_shapes(graphs.encoder) if graphs.encoder else {}
    processor = graphs.config("preprocessor_config.json")
    shapes: dict[str, ShapeSpec] = {}
    dims: dict[str, Range] = {}
    for name, declared in inputs.items():
        axes = _axes(name, graphs, processor)
        if len(axes) == len(declared):
            shape = tuple(own if size is None else size for size, (own, _) in zip(declared, axes))
            dims = {size: sizes for size, (_, sizes) in zip(shape, axes) if isinstance(size, str)} | dims
            shapes |= {name: shape} if None in declared else {}
    images = {"pixel_values": _picture(processor)} if processor and len(inputs.get("pixel_values", ())) == 4 else {}
    if not is_decoder:
        return Defaults(inputs, shapes, dims, images)
    context = min(_positions(graphs.config(CONFIG)) or _MOST_CONTEXT, _MOST_CONTEXT)
    generation = generation_config(graphs)
    stops = generation.get("eos_token_id", [])
    stops = tuple(stops if isinstance(stops, list) else [stops])
    suppressed = {operator.index(token): steps for key, steps in _SUPPRESSED for token in generation.get(key, [])}
    entries = {"encode": graphs.encoder} if graphs.encoder else {}
    return Defaults(inputs, shapes, dims, images, entries, context, stops, suppressed)


def _axes(name: str, graphs: Graphs, processor: Mapping[str, Any]) -> Axes:
    one = "batch", Range(1, 1)
    if name in _TEXT_INPUTS:
        return [("batch", Range(1, _MOST_TEXTS)), ("sequence", Range(1, _longest_text(graphs)))]
    if name == "pixel_values" and (sides := _sides(processor)):
        channels = graphs.config(CONFIG).get("num_channels", 3)
        return [one, ("channels", Range(channels, channels)), ("height", sides[0]), ("width", sides[1])]
    if name in ("audio", "input_values") and (rate := processor.get("sampling_rate")):
        most = processor.get("n_samples")  # a model that pads takes any length up to this
        return [one, ("samples", Range(1, most) if most else Range(rate // 10, rate * _MOST_SECONDS))]
    if name == "input_features":
        return [one, ("frames", Range(10, 100 * _MOST_SECONDS)), ("features", Range(*[processor["feature_size"]] * 2))]
    return []


def _longest_text(graphs: Graphs) -> int:
    config = graphs.config(CONFIG)
    positions = (config.get("text_config") or config).get("max_position_embeddings") or math.inf
    told = graphs.config("tokenizer_config.json").get("model_max_length") or math.inf
    if told > positions and config.get("pad_token_id") == 1:  # RoBERTa and its kin count positions from 2
        positions -= 2
    limits = graphs.config("sentence_bert_config.json").get("max_seq_length") or math.inf, told, positions
    return int(min([_MOST_TOKENS, *(limit for limit in limits if limit > 0)]))


def _positions(config: Mapping[str, Any]) -> int | None:
    parts = [part for part in (config.get("decoder"), config.get("text_config"), config) if isinstance(part, dict)]
    return next((part[key] for part in parts for key in _POSITIONS if (part.get(key) or 0) > 0), None)


def _size(processor: Mapping[str, Any], key: str) -> dict[str, int]:
    """Old configs give one number: a square, or the shorter side of a picture that is then cropped or kept whole."""
    size = processor.get(key) or {}
    if isinstance(size, dict):
        return {name: value for name, value in size.items() if value}
    if key == "size" and any(processor.get(name) for name in ("do_center_crop", "crop_pct", "max_size")):
        return {"shortest_edge": size, "longest_edge": processor.get("max_size") or 2 * size}
    return dict(zip(("height", "width"), size if isinstance(size, list) else [size, size]))


def _sides(processor: Mapping[str, Any]) -> tuple[Range, Range] | None:
    size = _size(processor, "crop_size" if processor.get("do_center_crop") else "size")
    if "height" in size:
        return Range(size["height"], size["height"]), Range(size["width"], size["width"])
    if not (least := size.get("shortest_edge")):
        return None
    sizes = Range(least, least if processor.get("crop_pct") else size.get("longest_edge", 2 * least))
    return sizes, sizes


def _picture(processor: Mapping[str, Any]) -> dict[str, Any]:
    """transformers computes (pixel × factor − mean) / std."""
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    normalizes = processor.get("do_normalize", "image_mean" in processor)
    mean, std = (processor[key] if normalizes else plain for key, plain in (("image_mean", 0), ("image_std", 1)))

    def spell(values: Any, form: str) -> str:
        parts = [form.format(value / factor) for value in (values if isinstance(values, list) else [values])]
        return ",".join(parts[:1] if len(set(parts)) == 1 else parts)

    settings: dict[str, Any] = {"mean": spell(mean, "{:.7g}"), "scale": spell(std, "1/{:.7g}")}
    size, cropped = _size(processor, "size"), _size(processor, "crop_size")
    if share := processor.get("crop_pct"):  # ConvNeXt's stretches to its larger sizes
        settings |= {"fit": "crop", "crop": share} if size.get("shortest_edge", 0) < 384 else {}
    elif processor.get("do_center_crop"):
        whole = size.get("shortest_edge") or size.get("height") or cropped["height"]
        settings["fit"] = "crop" if "shortest_edge" in size else "stretch"
        settings |= {"crop": f"{cropped['height']}/{whole}"} if cropped["height"] < whole else {}
    return settings | ({"filter": "bicubic"} if processor.get("resample") == _BICUBIC else {}) | {"antialias": True}
