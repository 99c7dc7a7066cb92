"""Keeps a decoder's cache as state, and of its logits only the last position's."""

import dataclasses
from collections.abc import Collection

from gpuconv.importers.decoders import names
from gpuconv.ir.dtypes import FLOAT32, INT32, is_float
from gpuconv.ir.expr import Expr, choose, less
from gpuconv.ir.graph import Graph
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Map, Node, Operand
from gpuconv.ir.shape import describe


def finish_decoder(graph: Graph, made: Collection[str]) -> Graph:
    """`made` are the outputs of the other entries."""
    tokens, *kept = graph.inputs
    own, state, outputs = dict(graph.outputs), {}, dict[str, Node]()
    for node in kept:
        if node.name == names.COUNTER:
            own[f"present_{node.name[5:]}"] = _appended(node, tokens)
        of_source = names.is_of_source(node.name)
        if not (source := names.present_of(node.name, made if of_source else own)):
            raise names.refusal(
                f"no {'other entry has an output that' if of_source else 'output'} matches {node.name!r}"
            )
        state[node.name] = source
        outputs |= {} if of_source else {source: own[source]}
    if not (logits := own.get(names.LOGITS)):
        raise names.refusal(f"its other outputs are {', '.join(name for name in own if name not in outputs) or 'none'}")
    if not is_float(logits.dtype) or len(logits.shape) not in (2, 3) or not isinstance(logits.shape[-1], int):
        raise names.refusal(f"its logits are {logits.dtype}{describe(logits.shape)}")
    last = [size - 1 for size in logits.shape[:-1]]
    row = Operand.trace((1, 1, logits.shape[-1]), lambda _, __, word: logits.at([*last, word]).cast(FLOAT32))
    outputs = {names.LOGITS: Map.of(row, logits.sources[-1:]), **outputs}
    return dataclasses.replace(graph, outputs=outputs, state={**graph.state, **state})


def _appended(past: Node, tokens: Node) -> Node:
    [seen], new = past.shape, tokens.shape[1]

    def token(n: Index) -> Expr:
        return choose(less(n, seen), past.at([n]), tokens.at([0, n - seen]).cast(INT32))

    return Map.of(Operand.trace([seen + new], token))
