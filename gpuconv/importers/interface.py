"""Settles the inputs of a model, in any format, from what the file declares and what the user gave."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuconv.errors import InputError, ModelError, UsageError, as_typed, choices
from gpuconv.importers.bounds import check_shape
from gpuconv.importers.decoders.inputs import bind_decoder
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import DType, is_float
from gpuconv.ir.index import Index, Symbol
from gpuconv.options import Interface, Range

Dims = tuple[int | str | None, ...]


@dataclass(frozen=True)
class Declared:
    """An input as the file has it. A dimension is a size, a name or None; an unknown rank has no shape."""

    name: str
    dtype: DType
    shape: Dims | None


def bind_inputs(
    builder: Builder, declared: Sequence[Declared], interface: Interface, unused: Collection[str] = ()
) -> dict[str, Value]:
    """A value for each input. Those in `unused` were cut off by --output, and need no size."""
    names = [item.name for item in declared]
    for name, count in Counter(names).items():
        if count > 1:
            raise ModelError(f"the model has {count} inputs called {name!r}; export it again")
    for item in declared:
        check_shape(f"input {item.name!r}", [1 if isinstance(dim, str | None) else dim for dim in item.shape or ()])
    for flag, given in ("--shape", interface.shapes), ("--fix", interface.fix), ("the data", interface.samples):
        for name in given:
            if interface.lacks(name, names):
                raise InputError(f"{flag} names {name!r}, which is not an input of the model; {choices(name, names)}")
    values = {
        item.name: _constant(builder, _fixed(item, interface.fix[item.name]))
        for item in declared
        if item.name in interface.fix
    }
    shapes = _settle(declared, interface, {name: value.node.shape for name, value in values.items()})
    wanted = [item for item in declared if item.name not in values and item.name not in unused]
    if interface.context:
        return values | bind_decoder(
            builder, {item.name: (item.dtype, shapes[item.name]) for item in wanted}, interface
        )
    if interface.longest:
        shapes, interface = _as_one_source(shapes, interface)
    _require_bounds([(item.name, shapes[item.name]) for item in wanted], interface)
    for item in wanted:
        dims = shapes[item.name] or ()
        values[item.name] = builder.input(item.name, [_size(dim, interface) for dim in dims], item.dtype)
    return values


def _as_one_source(shapes: dict[str, Dims | None], interface: Interface) -> tuple[dict[str, Dims | None], Interface]:
    """An encoder beside a decoder takes one row, of any length up to the context, unless --dim says otherwise."""
    named = {
        name: dims and tuple(dim if dim is not None else "source" if axis else 1 for axis, dim in enumerate(dims))
        for name, dims in shapes.items()
    }
    free = [(axis, dim) for dims in named.values() for axis, dim in enumerate(dims or ()) if isinstance(dim, str)]
    ranges = {dim: Range(1, interface.longest or 1 if axis else 1) for axis, dim in free}
    return named, dataclasses.replace(interface, dims={**ranges, **interface.dims})


def _constant(builder: Builder, data: np.ndarray) -> Value:
    """One number for a whole tensor takes no memory."""
    is_fill = data.size > 1 and not any(data.strides)
    return builder.full(data.shape, data.flat[0], data.dtype) if is_fill else builder.constant(data)


def _size(dim: int | str | None, interface: Interface) -> Index:
    assert dim is not None
    if isinstance(dim, int):
        return dim
    sizes = interface.dims[dim]
    return Symbol(dim, sizes.minimum, sizes.maximum, sizes.step).size


def _settle(declared: Sequence[Declared], interface: Interface, constants: dict[str, Any]) -> dict[str, Dims | None]:
    """Lay the user's shapes over the file's. A size given for a named axis holds for every input that names it."""
    shapes = {item.name: item.shape for item in declared}
    known_names = {
        dim for shape in (*shapes.values(), *interface.shapes.values()) for dim in shape or () if isinstance(dim, str)
    }
    for name in interface.dims:
        if interface.lacks(name, known_names):
            hint = choices(name, sorted(known_names)) if known_names else "name an axis first, as in --shape x=1,3,H,W"
            raise UsageError(f"--dim names {name!r}, which is not a dimension of any input; {hint}")
    for given, binding in (interface.shapes, True), ({**interface.samples, **constants}, False):
        implied: dict[int | str | None, int | str] = {}
        for name, shape in ((name, shape) for name, shape in given.items() if name in shapes):
            shapes[name] = _overlay(name, shapes[name], shape, interface, implied, binding)
        for name, current in shapes.items():
            if name not in given and current is not None:
                shapes[name] = tuple(implied.get(dim, dim) for dim in current)
    return shapes


def _overlay(
    name: str,
    current: Dims | None,
    given: Sequence[int | str],
    interface: Interface,
    implied: dict[Any, Any],
    binding: bool,
) -> Dims:
    """`binding` shapes come from --shape. The others come from data, and yield to a range that was asked for."""
    if current is None:
        return tuple(given)
    if len(current) != len(given) or any(isinstance(old, int) and old != new for old, new in zip(current, given)):
        raise InputError(f"input {name!r} has shape {_spell(current)} in the model, which {_spell(given)} does not fit")
    result = []
    for old, new in zip(current, given):
        if isinstance(old, str) and old in interface.dims:
            if not binding:
                new = old
            elif new != old and interface.dims[old] != Range(new, new):  # type: ignore[arg-type]
                raise UsageError(
                    f"--shape sets {old} to {new} in {name!r}, but --dim gives it a range; drop one of them"
                )
        elif isinstance(old, str):
            implied.setdefault(old, new)
        result.append(new)
    return tuple(result)


def _require_bounds(inputs: Sequence[tuple[str, Dims | None]], interface: Interface) -> None:
    flags: dict[str, None] = {}
    loose = []
    for name, shape in inputs:
        free = [dim for dim in shape or () if not isinstance(dim, int) and dim not in interface.dims]
        if shape is None or None in free:
            sizes = "SIZExSIZE" if shape is None else ",".join("SIZE" if dim in free else str(dim) for dim in shape)
            flags[f"--shape {as_typed(f'{name}={sizes}')}"] = None
        else:
            flags.update(dict.fromkeys(f"--dim {as_typed(f'{dim}=MIN..MAX')}" for dim in free))
        if shape is None or free:
            loose.append(f"{name!r} {'(no shape)' if shape is None else _spell(shape)}")
    if loose:
        raise UsageError(
            f"memory is planned ahead, so free dimensions need a size or a range: {', '.join(loose)}\n"
            f"add: {' '.join(flags)}\n"
            "A range may be one number"
            + (", and a SIZE may be a name that --dim gives a range." if any("SIZE" in flag for flag in flags) else ".")
        )


def _fixed(item: Declared, value: Any) -> np.ndarray:
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            data = given.astype(item.dtype)
        exact = (given.dtype == item.dtype or given.dtype.kind in "biuf") and (
            np.array_equal(np.isinf(data), np.isinf(given)) if is_float(item.dtype) else np.array_equal(data, given)
        )
    except (ValueError, TypeError, OverflowError):
        exact = False
    if not exact:
        raise InputError(f"--fix gives {item.name!r} the value {value!r}, which is not {item.dtype}")
    if item.shape is None or data.ndim == len(item.shape):
        return data
    sizes = [dim if isinstance(dim, int) else 1 for dim in item.shape]
    if data.ndim == 0:
        return np.broadcast_to(data, sizes)
    return data.reshape(sizes) if data.size == np.prod(sizes) else data


def _spell(shape: Sequence[int | str | None]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"
