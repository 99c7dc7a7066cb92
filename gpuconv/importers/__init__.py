"""The only code that knows a file format."""

import codecs
import dataclasses
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from gpuconv.bundle.manifest import MAIN
from gpuconv.errors import Error, ModelError, UsageError, as_typed, choices
from gpuconv.importers.decoders import names
from gpuconv.importers.decoders.outputs import finish_decoder
from gpuconv.importers.decoders.sampler import sampler
from gpuconv.importers.image import with_image_inputs
from gpuconv.importers.lookalikes import lookalike
from gpuconv.ir import index as ix
from gpuconv.ir.graph import Graph
from gpuconv.options import Interface, Range


def import_entries(model: Any, interface: Interface) -> dict[str, Graph]:
    """The model, its signatures, then `interface.entries`. Each option applies to those that have what it names."""
    if interface.context:
        return _import_decoder(model, interface)
    signatures = [] if interface.outputs else _signatures(model)
    if not interface.entries and not signatures:
        return {MAIN: import_model(model, interface)}
    shared = _shared(interface)
    graphs = {MAIN: import_model(model, shared)}
    for key in (key for key in signatures if key != MAIN and key not in interface.entries):
        try:
            graphs[key] = import_model(model, dataclasses.replace(shared, outputs=(key,)))
        except Error:  # such as a training step, which must not keep the model from converting
            notice = f"the signature {key!r} is left out; --output {as_typed(key)} says why"
            graphs[MAIN] = dataclasses.replace(graphs[MAIN], notices=(*graphs[MAIN].notices, notice))
    graphs |= {
        name: import_model(other, dataclasses.replace(shared, outputs=())) for name, other in interface.entries.items()
    }
    _require_known(shared)
    return graphs


def _import_decoder(model: Any, interface: Interface) -> dict[str, Graph]:
    """The decoder, then the entries that run before it, then its sampler."""
    if interface.outputs:
        raise UsageError("--context chooses a decoder's outputs; drop --output")
    shared = _shared(interface)
    plain = dataclasses.replace(shared, context=None, longest=interface.context)
    others = {name: import_model(other, plain) for name, other in interface.entries.items()}

    def made() -> dict[str, tuple[Range, ...]]:
        outputs = (pair for graph in others.values() for pair in graph.outputs.items())
        return {name: tuple(Range(ix.low(dim), ix.high(dim)) for dim in node.shape) for name, node in outputs}

    decoder = import_model(model, shared := dataclasses.replace(shared, made=made()))
    if lacking := [
        n.name for n in decoder.inputs if names.is_of_source(n.name) and not names.present_of(n.name, made())
    ]:
        # A merged decoder computes these on its first step, which is left with nothing else to do.
        first = import_model(model, dataclasses.replace(shared, priming=True))
        wanted = {names.present_of(name, first.outputs) for name in lacking}
        others["prime"] = dataclasses.replace(first, outputs={k: v for k, v in first.outputs.items() if k in wanted})
    _require_known(shared)
    logits, decoder = decoder.outputs.get(names.LOGITS), finish_decoder(decoder, made())
    if logits and interface.all_logits:
        return {MAIN: dataclasses.replace(decoder, outputs={**decoder.outputs, names.LOGITS: logits}), **others}
    words = ix.high(decoder.outputs[names.LOGITS].shape[-1])
    return {MAIN: decoder, **others, **sampler(words, interface.suppressed)}


def _shared(interface: Interface) -> Interface:
    if MAIN in interface.entries:
        raise UsageError(f"the model itself is the entry {MAIN!r}; give the other one another name")
    return dataclasses.replace(interface, seen=set())


def _require_known(shared: Interface) -> None:
    seen = shared.seen or set()
    named = {
        "shape": shared.shapes,
        "dim": shared.dims,
        "fix": shared.fix,
        "bound": shared.bounds,
        "image-input": shared.images,
    }
    for flag, name in ((flag, name) for flag, given in named.items() for name in given if name not in seen):
        raise UsageError(f"--{flag} names {name!r}, which no entry has; {choices(name, sorted(seen))}")


def _signatures(model: Any) -> list[str]:
    """The keys of a TFLite file that has several."""
    if not isinstance(model, str | os.PathLike) or not os.path.isfile(model) or detect_format(Path(model)) != "tflite":
        return []
    keys = import_module("gpuconv.importers.tflite.graph").signature_keys(Path(model))
    return keys if len(keys) > 1 else []


def import_model(model: Any, interface: Interface) -> Graph:
    """Read a model, given as a path or an `onnx.ModelProto`."""
    name = "onnx"
    if isinstance(model, str | os.PathLike):
        model = Path(model)
        model = model / "model.json" if os.path.isfile(model / "model.json") else model
        name = detect_format(model)
    # Each format's libraries load only when it is needed.
    samples = {key: shape for key, shape in interface.samples.items() if key not in interface.images}
    read = getattr(import_module(f"gpuconv.importers.{name}"), f"import_{name}")
    graph = read(model, dataclasses.replace(interface, samples=samples))
    if not graph.outputs:
        raise ModelError("the model has no outputs; export it again")
    inputs = [node.name for node in graph.inputs]
    images = {name: how for name, how in interface.images.items() if interface.lacks(name, inputs) or name in inputs}
    return with_image_inputs(graph, images) if images else graph


def _may_be_a_name(path: Path) -> bool:
    is_file = path.suffix.lower() in (".onnx", ".tflite", ".json", ".pt2")
    return len(path.parts) == 2 and not path.anchor and not is_file and not os.path.exists(path.parent)


def detect_format(path: Path) -> str:
    """onnx, tflite or tfjs, by the file's content and never by its name."""
    if os.path.isdir(path):
        raise ModelError(f"{path} {lookalike(path, b'')}")
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except (FileNotFoundError, ValueError):
        named = f", or for a model on Hugging Face, write hf:{path.as_posix()}" * _may_be_a_name(path)
        raise ModelError(f"{path} does not exist; check the path{named}") from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}; give the path of a model file") from None
    if not start:
        raise ModelError(f"{path} is empty; export or download it again")
    if what := lookalike(path, start):
        raise ModelError(f"{path} {what}")
    if start[4:8] == b"TFL3":
        return "tflite"
    return "tfjs" if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{") else "onnx"
