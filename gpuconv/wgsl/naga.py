"""Valid types that naga, wgpu's compiler, gets wrong. Each is refused with a way round it, on every backend alike."""

from functools import lru_cache
from typing import NamedTuple

from gpuconv.wgsl.types import Array, Matrix, Struct, Type, innermost, round_up


def trouble(type: Type, uniform: bool) -> str | None:
    if (layout := _layout(type)).moved:
        return f"wgpu does not carry an @align out of a nested struct, as browsers do; {layout.remedy}"
    if uniform and (name := _nested_two_rows(type)):
        return f"wgpu misreads the two-row matrix inside the uniform's member {name!r}; make it a var<storage>"
    return None


class _Layout(NamedTuple):
    size: int
    moved: bool = False  # whether any element lies elsewhere than WGSL says
    remedy: str = ""


@lru_cache(4096)
def _layout(type: Type) -> _Layout:
    """naga aligns a member to its own attribute, or else to its type's `natural_align`."""
    if isinstance(type, Array):
        element = _layout(type.element)
        stride = round_up(element.size, type.natural_align)
        return _Layout(stride * (type.count or 1), element.moved or stride != type.stride, element.remedy)
    if not isinstance(type, Struct):
        return _Layout(type.size)
    end, moved, remedy = 0, False, ""
    for member in type.members:
        inner, offset = _layout(member.type), round_up(end, member.align)
        if member.align < member.type.align:
            remedy = remedy or f"put @align({member.type.align}) on the member {member.name!r}"
        remedy = remedy or inner.remedy
        moved |= inner.moved or offset != type.fields[member.name][1]
        end = offset + (member.size or inner.size)
    return _Layout(round_up(end, max(member.align for member in type.members)), moved, remedy)


def _nested_two_rows(type: Type) -> str | None:
    """The member that holds a two-row matrix further down. naga's SPIR-V misreads that, or crashes the driver."""
    members = struct.members if isinstance(struct := innermost(type), Struct) else ()
    return next((m.name for m in members if isinstance(innermost(m.type), Struct) and _holds_two_rows(m.type)), None)


@lru_cache(4096)
def _holds_two_rows(type: Type) -> bool:
    if isinstance(type, Struct):
        return any(_holds_two_rows(member.type) for member in type.members)
    if isinstance(type, Array):
        return _holds_two_rows(type.element)
    return isinstance(type, Matrix) and type.element.count == 2
