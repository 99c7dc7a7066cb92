"""A graph as readable text."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping

from gpuconv.ir.control import Assign, Block, Guard, If, Loop, Read
from gpuconv.ir.dtypes import Encoding
from gpuconv.ir.expr import Expr, show, walk
from gpuconv.ir.graph import Graph
from gpuconv.ir.nodes import Constant, Input, Node
from gpuconv.ir.shape import describe

_COMMON_FIELDS = {field.name for field in dataclasses.fields(Node)}


def format_graph(graph: Graph) -> str:
    names: dict[Node, str] = {}
    lines = [f"symbol {s.name} in {s.minimum}..{s.maximum} step {s.step}" for s in graph.symbols]
    lines += [f"guard {guard.zero} == 0  # {guard.message}" for guard in graph.guards]
    for node in dict.fromkeys([*graph.inputs, *graph.nodes]):
        names[node] = f"%{len(names)}"
        lines.append(f"{names[node]}: {node.dtype}{describe(node.shape)} = {format_node(node, names.__getitem__)}")
    lines += _format_block(graph.control, names)
    lines += [f"output {name!r} = {names[node]}" for name, node in graph.outputs.items()]
    return "\n".join(lines + _format_block((Assign(graph.updates),), names)) + "\n"


def _format_block(block: Block, names: Mapping[Node, str], indent: str = "") -> list[str]:
    lines = []
    for statement in block:
        if isinstance(statement, Guard):
            lines.append(f"guard {statement.zero} == 0  # {statement.message}")
        elif isinstance(statement, Read):
            lines.append(f"read {statement.symbol or 'status'} from {names[statement.node]}")
        elif isinstance(statement, Assign):
            for store in statement.stores:
                place = f"[{names[store.rows]}]" if store.rows else describe(store.start) if store.start else ""
                lines.append(f"{names[store.variable]}{place} := {names[store.value]}")
            lines += [f"{symbol} := {size}" for symbol, size in statement.sizes]
        elif isinstance(statement, If):
            lines += [f"if {statement.condition}:", *_format_block(statement.then, names, "    ")]
            lines += ["else:", *_format_block(statement.otherwise, names, "    ")]
        elif isinstance(statement, Loop):
            lines += [f"while {statement.condition}:", *_format_block(statement.body, names, "    ")]
    return [indent + line for line in lines]


def format_node(node: Node, name_of: Callable[[Node], str]) -> str:
    if isinstance(node, Input):
        return f"{node.kind} {node.name!r}"
    text = node.kind
    if isinstance(node, Constant):
        text += f" {node.data.tolist()}" if node.data.size <= 4 else ""
    elif node.operands:
        extra = (field.name for field in dataclasses.fields(node) if field.name not in {*_COMMON_FIELDS, "code"})
        text += "".join(f" {name}={getattr(node, name)}" for name in extra if getattr(node, name))
    text += f" as {node.encoding.label}" if node.encoding is not Encoding.WORD else ""
    text += f"  # {', '.join(node.sources)}" if node.sources else ""
    for operand in node.operands:
        text += f"\n    {describe(operand.shape)} -> {format_expr(operand.body, name_of)}"
    return text


def format_expr(x: Expr, name_of: Callable[[Node], str]) -> str:
    """Parts that are used more than once get a name, so the text grows in step with the expression."""
    parts = list(walk(x))
    counts = Counter(child for part in parts for child in part.children)
    shared = sorted((part for part in parts if part.args and counts[part] > 1), key=lambda part: part.depth)
    names = {part: f"t{number}" for number, part in enumerate(shared)}
    return "".join(f"{names[part]} = {show(part, name_of, names)}; " for part in shared) + show(x, name_of, names)
