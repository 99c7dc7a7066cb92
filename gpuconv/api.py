"""`gpuconv.convert`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuconv.bundle import Bundle
from gpuconv.compiler import Compilation
from gpuconv.errors import UsageError, choices
from gpuconv.options import Destination, Interface
from gpuconv.target import PROFILES, TARGETS, Limits

LimitsSpec = str | Mapping[str, int | str] | Limits


def convert(
    model: Any,
    *,
    targets: Sequence[str] = ("webgpu",),
    shapes: Mapping[str, Any] | None = None,
    dims: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    fix: Mapping[str, Any] | None = None,
    limits: LimitsSpec = "web",
    favor: str = "speed",
    precision: str = "fp32",
    adapter: int | str | None = None,
    dump: str | os.PathLike[str] | None = None,
) -> Bundle:
    """Compile a model, given as a path or an `onnx.ModelProto`. The same input always gives the same bytes.

    `shapes` gives inputs their sizes, or names their axes, and `dims` gives each named axis a size or
    (minimum, maximum[, step]). `outputs` cuts the model at tensors, and `fix` turns inputs into constants.
    `limits` is a profile's name, or a mapping laid over "web". Only `limits="adapter"` needs a GPU: it
    takes the limits of `adapter`.
    """
    interface = Interface.parse(shapes, dims, outputs, fix)
    destination = choose_destination(targets, limits=limits, favor=favor, precision=precision, adapter=adapter)
    compilation = Compilation(Path(dump) if dump else None)
    compilation.read(model, interface)
    compilation.lay_out(destination)
    return compilation.emit()


def choose_destination(
    targets: Sequence[str],
    *,
    limits: LimitsSpec = "web",
    overrides: Mapping[str, int | str] | None = None,
    favor: str = "speed",
    precision: str = "fp32",
    adapter: int | str | None = None,
) -> Destination:
    names = tuple(dict.fromkeys([targets] if isinstance(targets, str) else targets or TARGETS[:1]))
    for name in names:
        _require_one_of("target", name, TARGETS)
    _require_one_of("favor", favor, ("speed", "memory"))
    _require_one_of("precision", precision, ("fp32",))
    if limits == "adapter":
        from gpuconv.runtime.adapters import find_adapter

        base = find_adapter(adapter).limits
    elif isinstance(limits, Limits | Mapping):
        base = limits if isinstance(limits, Limits) else PROFILES["web"].override(limits)
    else:
        _require_one_of("limits", limits, [*PROFILES, "adapter"])
        base = PROFILES[limits]
    # A browser always checks bounds. A bundle for this very adapter need not, since its indices are in range.
    return Destination(names, base.override(overrides or {}), favor == "memory", bounds_checks=limits != "adapter")


def _require_one_of(what: str, value: str, known: Sequence[str]) -> None:
    if value not in known:
        raise UsageError(f"{what} cannot be {value!r}; {choices(str(value), known)}")
