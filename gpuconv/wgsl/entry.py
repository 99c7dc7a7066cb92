"""A compute entry point, as its caller must know it."""

from dataclasses import dataclass
from typing import Literal

from gpuconv.errors import UsageError, choices
from gpuconv.wgsl.module import Module
from gpuconv.wgsl.naga import trouble
from gpuconv.wgsl.syntax import Declaration
from gpuconv.wgsl.tokens import fault
from gpuconv.wgsl.types import Type
from gpuconv.wgsl.uses import reached

Access = Literal["read", "write", "uniform"]
_ACCESS: dict[tuple[str, ...], Access] = {
    ("uniform",): "uniform",
    ("storage",): "read",
    ("storage", "read"): "read",
    ("storage", "read_write"): "write",
}


@dataclass(frozen=True)
class Binding:
    name: str
    group: int
    binding: int
    access: Access
    type: Type


@dataclass(frozen=True)
class Entry:
    name: str
    workgroup_size: tuple[int, int, int]
    bindings: tuple[Binding, ...]  # those that it statically uses, by group and then by binding
    enables: frozenset[str]


def reflect(source: str, entry: str | None = None) -> Entry:
    """Describe the compute entry point called `entry`, or the only one."""
    if not isinstance(source, str):
        raise UsageError(f"a kernel's source is WGSL text, not {type(source).__name__}")
    module = Module(source)
    function = _choose(module, entry)
    try:
        return Entry(function.name, _workgroup_size(module, function), _bindings(module, function), module.enables)
    except RecursionError:
        raise fault(function.line, f"what {function.name!r} uses is nested too deeply, or refers to itself") from None


def _choose(module: Module, name: str | None) -> Declaration:
    entries = {
        one.name: one for one in module.declarations.values() if one.kind == "fn" and "compute" in one.attributes
    }
    if name is None and len(entries) == 1:
        return next(iter(entries.values()))
    if name in entries:
        return entries[name]
    if name in module.declarations:
        raise fault(module.declarations[name].line, f"{name!r} is not a function marked @compute")
    if not entries:
        raise UsageError("the WGSL has no entry point; mark a function with @compute @workgroup_size(64)")
    if name is None:
        raise UsageError(f"the WGSL has {len(entries)} entry points, so name one: {choices('', entries, len(entries))}")
    raise UsageError(f"the WGSL has no entry point {name!r}; {choices(str(name), entries)}")


def _workgroup_size(module: Module, function: Declaration) -> tuple[int, int, int]:
    terms = function.attributes.get("workgroup_size", ())
    if not 1 <= len(terms) <= 3:
        raise fault(function.line, f"{function.name!r} needs a @workgroup_size of one to three numbers")
    x, y, z = [*(module.integer(term, "a workgroup's size", 1) for term in terms), 1, 1][:3]
    return x, y, z


def _bindings(module: Module, function: Declaration) -> tuple[Binding, ...]:
    slots: dict[tuple[int, int], Binding] = {}
    for variable in reached(function, module.declarations):
        space = tuple(term.text for term in variable.space)
        if variable.kind != "var" or space in (("private",), ("workgroup",)):
            continue
        if not variable.type:
            raise fault(variable.line, f"{variable.name!r} needs a type")
        held = module.type(variable.type)
        if space not in _ACCESS:
            raise fault(variable.line, f"{variable.name!r} must be <uniform>, <storage> or <storage, read_write>")
        if held.runtime_sized and _ACCESS[space] == "uniform":
            raise fault(variable.line, f"a uniform needs a fixed size; make {variable.name!r} a var<storage>")
        if reason := trouble(held, _ACCESS[space] == "uniform"):
            raise fault(variable.line, f"in {variable.name!r}, {reason}")
        slot = module.attribute(variable, "group", 0), module.attribute(variable, "binding", 0)
        if slot in slots:
            raise fault(variable.line, f"{variable.name!r} has the same group and binding as {slots[slot].name!r}")
        slots[slot] = Binding(variable.name, *slot, _ACCESS[space], held)
    return tuple(slots[slot] for slot in sorted(slots))
