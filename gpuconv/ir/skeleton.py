"""Keys under which a model's layers are alike: what a node computes, whichever tensors it computes that from."""

from collections.abc import Hashable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

from gpuconv.ir.expr import Check, Expr, Load, Op
from gpuconv.ir.nodes import Node

_keys: WeakKeyDictionary[Node, "Key"] = WeakKeyDictionary()


class Key:
    """A tuple that is hashed only once."""

    def __init__(self, *parts: Hashable) -> None:
        self._parts, self._hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self._hash == other._hash and self._parts == other._parts


def kind_of(node: Node) -> tuple[Any, ...]:
    """All that a reader can depend on."""
    return type(node), node.shape, node.dtype, node.encoding


def skeleton(bodies: Iterable[Expr], tensors: Iterable[Node]) -> tuple[Hashable, ...]:
    """The expressions, with numbers in place of the tensors."""
    numbers = {node: number for number, node in enumerate(tensors)}
    parts: dict[Expr, int] = {}
    found: list[tuple[Any, ...]] = []

    def visit(x: Expr) -> Hashable:
        if not x.loads:
            return x
        if x not in parts:
            own = x.name if isinstance(x, Op) else numbers[x.node] if isinstance(x, Load) else None
            indices: Hashable = x.indices
            if x.lookups:
                text = repr(x.indices)
                for lookup in sorted(x.lookups, key=lambda each: -len(each.text)):
                    text = text.replace(lookup.text, f"#{x.lookups.index(lookup)}<{lookup.extent}")
                indices = text
            found.append(
                (type(x), x.message if isinstance(x, Check) else own, x.dtype, indices, *map(visit, x.children))
            )
            parts[x] = len(found)
        return parts[x]

    return *map(visit, bodies), *found


def key_of(node: Node) -> Key:
    if (key := _keys.get(node)) is None:
        settings = [value for value in node.structure if value is not node.operands]
        shapes = [operand.shape for operand in node.operands]
        bodies = skeleton((operand.body for operand in node.operands), node.inputs)
        key = _keys[node] = Key(*settings, *shapes, bodies, *map(kind_of, node.inputs))
    return key
