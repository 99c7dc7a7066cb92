"""`gpuconv.convert`."""

import dataclasses
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuconv import compiler, sources
from gpuconv.bundle import Bundle
from gpuconv.errors import UsageError, choices
from gpuconv.gpus import Gpu, find_gpu
from gpuconv.importers.companions import release_files
from gpuconv.options import Destination, Interface
from gpuconv.schedule.tiling.tuning import read_tuning
from gpuconv.target import GPU_CLASSES, PROFILES, TARGETS, Limits, parse_size, read_limits

LimitsSpec = str | os.PathLike[str] | Mapping[str, int | str] | Limits
GpuSpec = str | os.PathLike[str] | Gpu


def convert(
    model: Any,
    *,
    targets: Sequence[str] = ("webgpu",),
    shapes: Mapping[str, Any] | None = None,
    dims: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    fix: Mapping[str, Any] | None = None,
    bounds: Mapping[str, int] | None = None,
    state: Mapping[str, str] | None = None,
    keep_variables: bool = False,
    sizes_from_inputs: bool = True,
    image_inputs: Mapping[str, Mapping[str, Any]] | None = None,
    limits: LimitsSpec = "web",
    favor: str = "speed",
    precision: str = "fp32",
    weights: str | None = None,
    keep_fp32: Sequence[str] = (),
    tuning: str | os.PathLike[str] | None = None,
    adapter: int | str | None = None,
    dump: str | os.PathLike[str] | None = None,
    gpu: GpuSpec | Sequence[GpuSpec] = (),
    entries: Mapping[str, Any] | None = None,
    example_inputs: Any = None,
    context: int | None = None,
    stop_tokens: Sequence[int] = (),
    arithmetic: str = "fp32",
    max_size: int | str | None = None,
    calibrate: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    calibrate_on: int | str | None = None,
) -> Bundle:
    """Compile a model. The same input always gives the same bytes.

    It is a path, `hf:OWNER/NAME`, an `onnx.ModelProto`, or a PyTorch module with its `example_inputs`.
    `shapes` gives inputs their sizes, or names their axes, and `dims` gives each named axis a size or
    (minimum, maximum[, step]). `outputs` cuts the model at tensors, and `fix` turns inputs into constants.
    `bounds` caps sizes that the data decides; without `sizes_from_inputs`, a size that a small input's values
    decide is refused instead. `state` maps inputs to the outputs that feed them in the next run.
    `keep_variables` does that for the state of TFLite's recurrent layers.
    `image_inputs` maps inputs that should take a picture to their settings, all optional: mean, scale, fit, crop, pad,
    filter and antialias.
    `limits` is a profile's name, a YAML file, or a mapping laid over "web". Only `limits="adapter"` needs a GPU: it
    takes the limits of `adapter`. `gpu` lists the classes of GPU, or the YAML files of GPUs, that get plans.
    `entries` names more models, which share the bundle's weights and state.
    `arithmetic` lets products multiply in "fp16" or "int8" on devices where that is quicker, and implies that storage.
    `context` says that the model is a decoder, whose cache holds that many tokens. `Session.generate` then runs it,
    and ends at the `stop_tokens`.
    `max_size` is the most bytes that a page may download, which quantising then meets as faithfully as it can.
    `calibrate` gives it samples: an .npz file or such a mapping, a folder of pictures, a file of text, "self" or
    "none". They run in WASM, or on the adapter `calibrate_on`.
    """
    interface = Interface.parse(shapes, dims, outputs, fix, image_inputs, bounds, state, entries)
    interface = dataclasses.replace(interface, sizes_from_inputs=sizes_from_inputs, keep_variables=keep_variables)
    destinations = choose_destinations(
        targets,
        limits=limits,
        favor=favor,
        precision=precision,
        weights=weights,
        keep_fp32=keep_fp32,
        tuning=tuning,
        adapter=adapter,
        gpu=gpu,
        arithmetic=arithmetic,
        max_size=max_size,
    )
    require_quantizing(destinations[0], calibrate, calibrate_on)
    with sources.opened(model, example_inputs, interface.shapes) as source:
        images = Interface.parse(images=source.defaults.pictures(image_inputs)).images
        entries = {name: sources.find_source(other).model for name, other in interface.entries.items()}
        interface = dataclasses.replace(interface, images=images, entries=entries)
        interface = source.defaults.complete(interface, context, stop_tokens)
        read = compiler.read(source.model, interface, Path(dump) if dump else None)
        if max_size is None and calibrate is None:
            bundle = source.finish(compiler.emit(compiler.schedule(read, destinations)))
        else:
            from gpuconv.calibrate import Calibrator
            from gpuconv.calibrate.fitting import Fitter

            bundle = (
                Fitter(read, destinations, Calibrator(source, interface, calibrate, calibrate_on)).converted().bundle
            )
        del read
        release_files()
    return bundle


def choose_destinations(
    targets: Sequence[str],
    *,
    limits: LimitsSpec = "web",
    overrides: Mapping[str, int | str] | None = None,
    favor: str = "speed",
    precision: str = "fp32",
    weights: str | None = None,
    keep_fp32: Sequence[str] = (),
    tuning: str | os.PathLike[str] | None = None,
    adapter: int | str | None = None,
    gpu: GpuSpec | Sequence[GpuSpec] = (),
    arithmetic: str = "fp32",
    max_size: int | str | None = None,
) -> list[Destination]:
    """One for each target."""
    names = tuple(dict.fromkeys([targets] if isinstance(targets, str) else targets or TARGETS[:1]))
    for name in names:
        _require_one_of("target", name, TARGETS)
    _require_one_of("favor", favor, ("speed", "memory"))
    _require_one_of("precision", precision, ("fp32", "fp16"))
    _require_one_of("arithmetic", arithmetic, ("fp32", "fp16", "int8"))
    if weights and max_size is not None:
        raise UsageError("--max-size chooses each tensor's bits, and --weights fixes them; drop one of the two")
    weights = weights or ("int8" if arithmetic == "int8" and max_size is None else None)
    if weights is not None:
        _require_one_of("weights", weights, ("int8", "int4"))
    measured = read_tuning(Path(tuning)) if tuning else None
    return [
        Destination(
            target=name,
            limits=_limits(limits, name, adapter).override(overrides or {}),
            favor_memory=favor == "memory",
            # A browser always checks bounds. A bundle for this very adapter need not, since its indices are in range.
            bounds_checks=limits != "adapter",
            half="fp16" in (precision, arithmetic),
            arithmetic=arithmetic,
            weight_bits=int(weights[3:]) if weights else None,
            max_size=None if max_size is None else parse_size(max_size, "--max-size"),
            keep_fp32=frozenset([keep_fp32] if isinstance(keep_fp32, str) else keep_fp32),
            tuning=measured.choices if measured else {},
            tuned_on=measured.gpu if measured else None,
            gpus=_gpus(gpu, limits, name, adapter),
        )
        for name in names
    ]


def require_quantizing(destination: Destination, calibrate: Any, calibrate_on: Any) -> None:
    if calibrate is not None and not destination.is_quantized:
        raise UsageError("--calibrate is for quantising; add --max-size or --weights")
    if calibrate_on is not None and calibrate is None and not destination.max_size:
        raise UsageError("--calibrate-on says where samples run; add --calibrate or --max-size")


def _gpus(
    wanted: GpuSpec | Sequence[GpuSpec], limits: LimitsSpec, target: str, adapter: int | str | None
) -> tuple[Gpu, ...]:
    """The first gets the main plan. Limits that are one device's imply its class."""
    given = [wanted] if isinstance(wanted, str | os.PathLike | Gpu) else list(wanted or ())
    if not given and limits == "adapter":
        from gpuconv.runtime.adapters import find_adapter
        from gpuconv.runtime.variants import class_of

        given = [class_of(find_adapter(adapter, target))]
    gpus = dict.fromkeys(map(find_gpu, given or (["mobile"] if limits == "mobile" else GPU_CLASSES)))
    for name, count in Counter(gpu.name for gpu in gpus).items():
        if count > 1:
            raise UsageError(f"two GPUs are called {name!r}; give one of them another `name` in its file")
    return tuple(sorted(gpus, key=lambda gpu: gpu.like != GPU_CLASSES[0]))


def _limits(limits: LimitsSpec, target: str, adapter: int | str | None) -> Limits:
    if isinstance(limits, Limits | Mapping):
        return limits if isinstance(limits, Limits) else PROFILES["web"].override(limits)
    if limits == "adapter":
        from gpuconv.runtime.adapters import find_adapter

        return find_adapter(adapter, target).limits
    if isinstance(limits, os.PathLike) or (
        limits not in PROFILES and (Path(str(limits)).suffix or Path(str(limits)).is_file())
    ):
        return read_limits(Path(limits))
    _require_one_of("limits", limits, [*PROFILES, "adapter", "FILE.yaml"])
    return PROFILES[limits]


def _require_one_of(what: str, value: str, known: Sequence[str]) -> None:
    if value not in known:
        raise UsageError(f"{what} cannot be {value!r}; {choices(str(value), known)}")
