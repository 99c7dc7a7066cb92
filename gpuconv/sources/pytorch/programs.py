"""Exports and runs what torch.export makes."""

import dataclasses
import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree

from gpuconv.errors import ModelError, UsageError, choices
from gpuconv.options import ShapeSpec
from gpuconv.sources.pytorch.causes import cause_of
from gpuconv.sources.pytorch.files import save

_OPSET = 20


def export_file(path: Path, out: Path) -> None:
    _write(torch.onnx.export(torch.export.load(path), opset_version=_OPSET), out)


def export_module(model: Any, examples: Any, shapes: Mapping[str, ShapeSpec], out: Path) -> None:
    """An axis that has a name in `shapes` stays free."""
    options: dict[str, Any] = {}
    if not isinstance(model, ExportedProgram):
        given = _arguments(model, examples)
        for name in set(shapes).difference(given):
            raise UsageError(f"shapes names {name!r}, which is not among the example inputs; {choices(name, given)}")
        free = {name: _free_axes(shapes.get(name, ()), value) for name, value in given.items()}
        options = {"args": (), "kwargs": given, "dynamic_shapes": free if shapes else None}
    modes = {part: part.training for part in model.modules()} if options else {}
    try:
        model = model.eval() if options else model
        _write(torch.onnx.export(model, opset_version=_OPSET, verbose=False, **options), out)
    except torch.onnx.OnnxExporterError as error:
        raise ModelError(f"cannot export {type(model).__name__}: {cause_of(error)}") from error
    finally:
        for part, training in modes.items():
            part.training = training


def _arguments(model: torch.nn.Module, examples: Any) -> dict[str, Any]:
    """By the names that `forward` has for them."""
    if examples is None:
        raise UsageError("a PyTorch module needs example_inputs: a tensor, a tuple of them, or a dict by name")
    if isinstance(examples, Mapping):
        given = dict(examples)
    else:
        values = examples if isinstance(examples, tuple | list) else [examples]
        names = list(inspect.signature(model.forward).parameters)
        if len(values) > len(names):
            raise UsageError(f"example_inputs has {len(values)} values, and the module takes only {', '.join(names)}")
        given = dict(zip(names, values))
    return {name: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for name, x in given.items()}


def _free_axes(shape: ShapeSpec, example: Any) -> Any:
    free = {axis: Dim.DYNAMIC for axis, size in enumerate(shape) if isinstance(size, str)}
    return free or pytree.tree_map(lambda _: None, example)


def _write(exported: Any, out: Path) -> None:
    """A free axis is named after the first input that has it, as in `x.0`."""
    graph, program = exported.model.graph, exported.exported_program
    _rename(graph, _input_names(program), _output_names(program))
    names: dict[str, str] = {}
    for value in graph.inputs:
        for axis, size in enumerate(value.shape):
            if not isinstance(size, int):
                names.setdefault(size.value, f"{value.name}.{axis}")
        value.shape = onnx_ir.Shape(size if isinstance(size, int) else names[size.value] for size in value.shape)
    save(exported.model, out / "model.onnx")
    dims = {  # PyTorch says 2 for an axis that was given no minimum
        names[str(symbol)]: [1 if sizes.lower <= 2 else int(sizes.lower), int(sizes.upper)]
        for symbol, sizes in program.range_constraints.items()
        if str(symbol) in names and sizes.upper < 1 << 31
    }
    inputs = {x.name: [size if isinstance(size, int) else size.value for size in x.shape] for x in graph.inputs}
    (out / "sizes.json").write_text(json.dumps({"inputs": inputs, "dims": dims}), "utf-8")


def _rename(graph: onnx_ir.Graph, inputs: list[str], outputs: list[str]) -> None:
    """An output goes through an Identity, since one value may be an input too, or several outputs."""
    for value in (value for node in graph for value in node.outputs if value.name in (*inputs, *outputs)):
        value.name = f"{value.name}.inner"
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    for number, (value, name) in enumerate(zip(list(graph.outputs), outputs, strict=True)):
        graph.append(node := onnx_ir.node("Identity", [value], name=name))
        [result] = node.outputs
        result.name, result.type, result.shape = name, value.type, value.shape
        graph.outputs[number] = result


def _parameters(program: ExportedProgram) -> list[Any]:
    return [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]


def _input_names(program: ExportedProgram) -> list[str]:
    return [each.name for each in _parameters(program) if not isinstance(each, ConstantArgument)]


def _output_names(program: ExportedProgram) -> list[str]:
    """The keys of a dict, the fields of a named tuple, or else `output`, `output.0` and so on."""
    spec = program.call_spec.out_spec
    paths = [path for path, _ in pytree.tree_flatten_with_path(spec.unflatten([0] * spec.num_leaves))[0]]
    names = [".".join(str(dataclasses.astuple(key)[0]) for key in path) for path in paths]
    names = [name if name[:1].isalpha() else f"output.{name}".rstrip(".") for name in names]
    names = [f"output.{name}" if name in _input_names(program) else name for name in names]
    return [name for name, output in zip(names, program.graph_signature.user_outputs) if output is not None]


@torch.no_grad()
def run_file(path: Path, given: Path, results: Path) -> None:
    program = torch.export.load(path)
    with np.load(given) as saved:
        inputs = {str(name): torch.from_numpy(saved[f"arr_{n}"]) for n, name in enumerate(saved["names"])}
    flat = [each.value if isinstance(each, ConstantArgument) else inputs[each.name] for each in _parameters(program)]
    positional, named = program.call_spec.in_spec.unflatten(flat)
    outputs = [x for x in pytree.tree_leaves(program.module()(*positional, **named)) if x is not None]
    np.savez(results, *(torch.as_tensor(x).numpy() for x in outputs), names=_output_names(program))
