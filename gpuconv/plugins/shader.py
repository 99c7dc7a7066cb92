"""A user's WGSL as an operator."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuconv import wgsl
from gpuconv.errors import ModelError, UsageError
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import INT32, is_integer, storage_type
from gpuconv.ir.index import Index, Poly
from gpuconv.ir.nodes import Foreign
from gpuconv.wgsl.types import Array, Scalar, Struct, Vector

Rule = Callable[..., Any] | None


class ShaderOperator:
    def __init__(self, source: str, entry: str | None, shape: Rule, threads: Rule, params: Rule) -> None:
        self._entry, self._shape, self._threads, self._params = wgsl.reflect(source, entry), shape, threads, params
        self._reads, writes, self._uniforms = (
            [binding for binding in self._entry.bindings if binding.access == use]
            for use in ("read", "write", "uniform")
        )
        if not self._reads or len(writes) != 1 or len(self._uniforms) > 1:
            raise UsageError(
                "an operator's WGSL reads one or more storage bindings, writes one, and may have a uniform"
            )
        if self._entry.enables:
            raise UsageError(f"a bundle runs on every device, so its WGSL cannot enable {min(self._entry.enables)}")
        self._result = writes[0]
        self._types = {binding.name: _element_type(binding) for binding in (*self._reads, self._result)}
        self._code = _renumbered(
            wgsl.with_zeroed_workgroup(source, self._entry), self._entry, [*self._reads, *self._uniforms, self._result]
        )

    def build(self, *inputs: Value, **attributes: Any) -> Value:
        if len(inputs) != len(self._reads) or None in inputs:
            raise ModelError(f"it has {len(inputs)} input(s), but the plugin's WGSL reads {len(self._reads)}")
        for value, binding in zip(inputs, self._reads):
            if storage_type(value.dtype) != self._types[binding.name]:
                raise ModelError(f"an input is {value.dtype}, but the plugin's WGSL has {binding.name}: {binding.type}")
        builder, shapes = inputs[0].builder, [value.shape for value in inputs]
        shape = tuple(self._shape(*shapes, **attributes) if self._shape else shapes[0])
        threads = self._threads(*shapes, **attributes) if self._threads else ix.product(shape)
        counts = [*(threads if isinstance(threads, Sequence) else [threads]), 1, 1]
        operands = list(inputs)
        for binding in self._uniforms:
            counted = isinstance(binding.type, Struct) and "count" in binding.type.fields
            usual = {**({"count": ix.product(shape)} if counted else {}), **attributes}
            operands.append(_words(builder, binding, self._params(*shapes, **attributes) if self._params else usual))
        if attributes and not (self._uniforms or self._shape or self._threads):
            raise ModelError(f"the plugin has no use for the attribute {min(attributes)!r}; give its WGSL a uniform")
        node = Foreign(
            operands=tuple(value.read() for value in operands),
            sources=builder.sources,
            code=self._code,
            dims=shape,
            element=self._types[self._result.name],
            grid=tuple(map(ix.ceil_div, counts, self._entry.workgroup_size)),
            invocations=int(np.prod(self._entry.workgroup_size)),
        )
        same = storage_type(inputs[0].dtype) == node.element
        return builder.add(node).cast(inputs[0].dtype if same else node.element)


def _element_type(binding: wgsl.Binding) -> np.dtype:
    """A model's tensors have no padding."""
    element = binding.type.element if isinstance(binding.type, Array) and binding.type.runtime_sized else None
    dense = isinstance(element, Scalar) or (isinstance(element, Vector) and element.count != 3)
    if not dense or binding.type.scalar is None or binding.type.scalar.itemsize != 4:
        raise UsageError(
            f"{binding.name} is {binding.type}; a model's tensor is an array of 32-bit scalars, vec2 or vec4"
        )
    return binding.type.scalar


def _words(builder: Builder, binding: wgsl.Binding, value: Any) -> Value:
    """The uniform's bytes as a tensor. Integer members may be sizes that only a run knows."""
    sizes = {name: size for name, size in value.items() if isinstance(size, Poly)} if isinstance(value, Mapping) else {}
    packed = wgsl.pack(binding.type, {**value, **dict.fromkeys(sizes, 0)} if sizes else value, binding.name)
    words: list[Index] = packed.view(INT32).tolist()
    for name, size in sizes.items():
        assert isinstance(binding.type, Struct)
        member, offset = binding.type.fields[name]
        words[offset // 4] = size if isinstance(member, Scalar) and is_integer(member.scalar) else ix.fixed(size, name)
    return builder.sizes(words).cast(INT32) if sizes else builder.constant(words, INT32)


def _renumbered(source: str, entry: wgsl.Entry, order: Sequence[wgsl.Binding]) -> str:
    """The source as a plan's kernel: `main`, with storage bindings numbered in one group."""
    code, wanted = source, []
    for number, binding in enumerate(order):
        access = "read_write" if binding.access == "write" else "read"
        declaration = rf"(?:@\s*(?:group|binding)\s*\([^()]*\)\s*){{2}}var\s*<[^<>]*>\s*{binding.name}\b"
        code = re.sub(declaration, f"@group(0) @binding({number}) var<storage, {access}> {binding.name}", code)
        wanted.append(
            dataclasses.replace(
                binding, group=0, binding=number, access="write" if binding.access == "write" else "read"
            )
        )
    if list(wgsl.reflect(code, entry.name).bindings) != wanted:
        raise UsageError("write each of the operator's bindings plainly, as `@group(0) @binding(1) var<storage> name`")
    code = code if entry.name == "main" else re.sub(r"\bmain\b", "main_", code)
    return re.sub(rf"\bfn\s+{entry.name}\b", "fn main", code) + "\n"
