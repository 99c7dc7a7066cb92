"""What `run` and `profile` do with a .wgsl file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuconv.cli.job import constant, refuse
from gpuconv.errors import UsageError
from gpuconv.options import parse_shape

if TYPE_CHECKING:
    import numpy as np

    from gpuconv.profile.kernels import Call


def kernel_settings(source: Path | None, options: dict[str, Any]) -> dict[str, Any] | None:
    """Takes the options for kernels out of the rest. None, unless the source is a kernel."""
    own = {key: options.pop(key) for key in ("threads", "param")}
    if source is None or source.suffix.lower() != ".wgsl":
        refuse(own, "applies to a .wgsl file")
        return None
    refuse(
        {key: value for key, value in options.items() if key not in ("shapes", "entry")},
        f"applies to a model, and {source} is a kernel",
    )
    return {**own, "entry": options["entry"], "shapes": options["shapes"], "path": source}


@contextmanager
def open_call(settings: Mapping[str, Any], inputs: Mapping[str, np.ndarray], adapter: str | None) -> Iterator[Call]:
    from gpuconv.profile.kernels import Call
    from gpuconv.runtime.device import Device

    parts = settings["threads"].lower().replace("x", ",").split(",") if settings["threads"] else []
    if len(parts) > 3 or not all(part.strip().isdecimal() and len(part) < 20 for part in parts):
        raise UsageError(f"--threads counts invocations, as 1000 or 640x480; it cannot be {settings['threads']!r}")
    params = {name: constant(name, text, "--param") for name, text in settings["param"].items()}
    shapes = {name: parse_shape(name, text) for name, text in settings["shapes"].items()}
    with Device(adapter) as device:
        yield Call(device, settings["path"], settings["entry"], inputs, params, shapes, tuple(map(int, parts)) or None)
