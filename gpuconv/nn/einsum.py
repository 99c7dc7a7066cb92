"""Einstein summation, with each contraction a matrix product."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.index import Index
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import reshape
from gpuconv.nn.reduction import reduce


@dataclass(frozen=True)
class _Term:
    """A tensor with a label for each axis."""

    value: Value
    labels: Sequence[str]

    def arranged(self, labels: Sequence[str], sizes: dict[str, Index]) -> Value:
        """With its axes in this order. A label that it has twice reads a diagonal, and one that it lacks repeats."""
        return self.value.builder.map(
            [sizes[label] for label in labels],
            lambda *i: self.value[[i[labels.index(own)] if own in labels else 0 for own in self.labels]],
        )

    def keeping(self, needed: Collection[str]) -> "_Term":
        """Summed over all other labels."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return (
            _Term(reduce("add", self.value, axes), [each for each in self.labels if each in needed]) if axes else self
        )


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """As numpy's. Operands are contracted from left to right."""
    inputs, output = _parse(equation, [operand.rank for operand in operands])
    sizes: dict[str, Index] = {}
    for operand, labels in zip(operands, inputs):
        for label, size in zip(labels, operand.shape):
            (sizes[label],) = operand.builder.broadcast_shapes((sizes.get(label, 1),), (size,))
    terms = []
    for operand, labels in zip(operands, inputs):
        distinct = list(dict.fromkeys(label for label, size in zip(labels, operand.shape) if size != 1))
        terms.append(_Term(_Term(operand, labels).arranged(distinct, sizes), distinct))
    result, *rest = terms
    for n, term in enumerate(rest):
        needed = {*output, *(label for later in rest[n + 1 :] for label in later.labels)}
        result = _contract(
            result.keeping({*needed, *term.labels}), term.keeping({*needed, *result.labels}), needed, sizes
        )
    return result.keeping(output).arranged(output, sizes)


def _contract(a: _Term, b: _Term, needed: Collection[str], sizes: dict[str, Index]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = [*batch, *rows, *columns]
    if not inner:
        return _Term(a.arranged(labels, sizes) * b.arranged(labels, sizes), labels)

    def matrices(term: _Term, *groups: list[str]) -> Value:
        shape = [*(sizes[label] for label in batch), *(ix.product(sizes[label] for label in g) for g in groups)]
        return reshape(term.arranged([*batch, *groups[0], *groups[1]], sizes), shape)

    product = matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    return _Term(reshape(product, [sizes[label] for label in labels]), labels)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. The axes under an ellipsis are numbered from the right."""
    left, arrow, right = "".join(equation.split()).partition("->")
    problem = ModelError(f"the equation {equation!r} does not fit operands of rank {', '.join(map(str, ranks))}")

    def labels(text: str, hidden: int) -> list[str]:
        if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", text) or hidden < 0:
            raise problem
        head, dots, tail = text.partition("...")
        return [*head, *(map(str, range(hidden, 0, -1)) if dots else ()), *tail]

    inputs = [labels(text, rank - len(text.replace(".", ""))) for text, rank in zip(left.split(","), ranks)]
    counts = Counter(label for each in inputs for label in each)
    single = "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    output = labels(right if arrow else f"...{single}", sum(label.isdigit() for label in counts))
    if left.count(",") + 1 != len(ranks) or list(map(len, inputs)) != list(ranks):
        raise problem
    if len(set(output)) != len(output) or not counts.keys() >= set(output):
        raise problem
    return inputs, output
