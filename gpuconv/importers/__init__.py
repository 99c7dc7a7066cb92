"""The only code that knows a file format."""

import codecs
import dataclasses
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from gpuconv.errors import ModelError
from gpuconv.importers.image import with_image_inputs
from gpuconv.importers.lookalikes import lookalike
from gpuconv.ir.graph import Graph
from gpuconv.options import Interface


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
    return with_image_inputs(graph, interface.images) if interface.images else graph


def detect_format(path: Path) -> str:
    """onnx, tflite or tfjs, by the file's content and never by its name."""
    if os.path.isdir(path):
        raise ModelError(f"{path} {lookalike(path, b'')}")
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except (FileNotFoundError, ValueError):
        raise ModelError(f"{path} does not exist; check the path") from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}; give the path of a model file") from None
    if not start:
        raise ModelError(f"{path} is empty; export or download it again")
    if what := lookalike(path, start):
        raise ModelError(f"{path} {what}")
    if start[4:8] == b"TFL3":
        return "tflite"
    return "tfjs" if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{") else "onnx"
