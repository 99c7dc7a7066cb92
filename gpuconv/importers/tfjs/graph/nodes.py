"""Reads the nodes and functions of a GraphDef, in both of the JSON dialects that converters have written."""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.bounds import check_nesting, check_node_count
from gpuconv.ir.dtypes import BOOL, FLOAT32, INT32, DType

# These repeat the number or the types of a node's tensors, or tell TensorFlow how to schedule it.
_REDUNDANT = re.compile(
    r"_.*|[NTU]|T(I|[abk]|[a-z][a-z_]+|Args|_threshold)(?<!Truncate)|SrcT|Index|index_type|shape_type|num_args|num_host_args"
    r"|use_cudnn_on_gpu|parallel_iterations|grad_[abxy]"
)
_TYPE_NAMES = {1: "FLOAT", 2: "DOUBLE", 3: "INT32", 4: "UINT8", 5: "INT16", 6: "INT8", 7: "STRING", 8: "COMPLEX64"}
_TYPE_NAMES |= {9: "INT64", 10: "BOOL", 17: "UINT16", 19: "HALF", 22: "UINT32"}

# Inside a function, an output goes by name. These are the operators that have several.
_OUTPUT_NAMES = {
    "FusedBatchNorm": ["y"],
    "FusedBatchNormV2": ["y"],
    "FusedBatchNormV3": ["y"],
    "Merge": ["output", "value_index"],
    "NonMaxSuppressionV4": ["selected_indices", "valid_outputs"],
    "NonMaxSuppressionV5": ["selected_indices", "selected_scores", "valid_outputs"],
    "Switch": ["output_false", "output_true"],
    "TensorArrayConcatV3": ["value", "lengths"],
    "TensorArrayV3": ["handle", "flow"],
    "TensorListConcat": ["tensor", "lengths"],
    "TensorListConcatV2": ["tensor", "lengths"],
    "TensorListPopBack": ["output_handle", "tensor"],
    "TopKV2": ["values", "indices"],
    "Unique": ["y", "idx"],
    "UniqueV2": ["y", "idx"],
}


class TypeName(str):
    """An attribute that names a type, which may be one that is not supported."""


class FunctionName(str):
    """An attribute that names a function of the library."""


class Port(NamedTuple):
    """One output of a node."""

    node: str
    number: int = 0

    @staticmethod
    def parse(text: str, operators: Mapping[str, str] | None = None) -> "Port":
        """`node`, `node:1`, or inside a function `node:name:1`."""
        node, *rest = text.split(":")
        if not rest or len(rest) > 2 or not rest[-1].isdecimal():
            return Port(text)
        names = _OUTPUT_NAMES.get((operators or {}).get(node, ""), rest[:1])
        if len(rest) == 2 and rest[0] not in names:
            raise UnsupportedError(f"the output {rest[0]!r} of node {node!r} cannot be computed")
        return Port(node, int(rest[-1]) + (names.index(rest[0]) if len(rest) == 2 else 0))


@dataclass(frozen=True)
class Node:
    name: str
    operator: str
    inputs: list[Port]
    controls: list[str]  # nodes that must run first
    attributes: dict[str, Any]

    @property
    def sources(self) -> list[str]:
        return [*(port.node for port in self.inputs), *self.controls]


@dataclass(frozen=True)
class Function:
    nodes: dict[str, Node]
    parameters: list[str]
    results: list[Port]


def element_type(name: str) -> DType:
    """TF.js holds every float as float32 and every integer as int32."""
    kind = name.removeprefix("DT_")
    if kind in ("FLOAT", "DOUBLE", "HALF"):
        return FLOAT32
    if kind != "BOOL" and not re.fullmatch(r"U?INT\d+", kind):
        raise UnsupportedError(f"tensors of type {kind.lower()} are not supported")
    return BOOL if kind == "BOOL" else INT32


def read_nodes(entries: Sequence[Mapping[str, Any]]) -> dict[str, Node]:
    check_node_count(len(entries))
    operators = {entry["name"]: entry["op"] for entry in entries}
    if not all(isinstance(text, str) for pair in operators.items() for text in pair):
        raise ModelError("the name or the operator of a node is not text; export the model again")
    nodes = {}
    for entry in entries:
        names, given = entry.get("input") or [], entry.get("attr") or {}
        nodes[entry["name"]] = Node(
            entry["name"],
            entry["op"],
            [Port.parse(name, operators) for name in names if not name.startswith("^")],
            [name[1:] for name in names if name.startswith("^")],
            {name: _attribute(value) for name, value in given.items() if not _REDUNDANT.fullmatch(name)},
        )
    return nodes


def read_functions(library: Mapping[str, Any]) -> dict[str, Function]:
    functions = {}
    for entry in library.get("function") or []:
        signature, nodes = entry["signature"], read_nodes(entry.get("nodeDef") or [])
        operators = {name: node.operator for name, node in nodes.items()}
        results = [Port.parse(entry["ret"][result["name"]], operators) for result in signature.get("outputArg") or []]
        functions[signature["name"]] = Function(nodes, [p["name"] for p in signature.get("inputArg") or []], results)
    return functions


def check_calls(nodes: Iterable[Node], functions: Mapping[str, Function]) -> None:
    def outline(name: str | None) -> tuple[int, list[str]]:
        body = list(nodes if name is None else functions[name].nodes.values())
        values = (value for node in body for value in node.attributes.values())
        return len(body), [value for value in values if isinstance(value, FunctionName) and value in functions]

    check_nesting([None], outline)


def needed_nodes(nodes: Mapping[str, Node], names: Iterable[str], given: Iterable[str] = ()) -> list[Node]:
    """The named nodes and all that they depend on, in the file's order."""
    pending, seen = list(names), set(given)
    while pending:
        if (name := pending.pop()) not in seen:
            if name not in nodes:
                raise ModelError(f"the model reads a node {name!r} that it does not have; export it again")
            seen.add(name)
            pending += nodes[name].sources
    return [node for name, node in nodes.items() if name in seen]


def _attribute(value: Mapping[str, Any]) -> Any:
    if "list" in value:
        return [_item(kind, item) for kind, items in value["list"].items() for item in items]
    return next((_item(kind, item) for kind, item in value.items()), None)


def _item(kind: str, item: Any) -> Any:
    if kind == "s":
        return (bytes(item) if isinstance(item, list) else base64.b64decode(item)).decode(errors="replace")
    if kind in ("i", "f"):
        return int(item) if kind == "i" else float(item)
    if kind == "type":
        return TypeName(_TYPE_NAMES.get(item, item))
    if kind == "func":
        return FunctionName(item["name"])
    if kind == "shape":
        sizes = [int(dim.get("size", 0)) for dim in item.get("dim") or []]
        return None if item.get("unknownRank") else tuple(size if size >= 0 else None for size in sizes)
    return item
