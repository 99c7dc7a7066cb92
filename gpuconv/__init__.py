"""Compile trained models ahead of time into small, fast WebGPU bundles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuconv.errors import (
    BundleError,
    DeviceError,
    Error,
    InputError,
    LimitError,
    ModelError,
    OutOfMemoryError,
    UnsupportedError,
    UsageError,
)

if TYPE_CHECKING:
    from gpuconv.api import convert
    from gpuconv.bundle import Bundle, load
    from gpuconv.plugins import operator, wgsl_operator
    from gpuconv.runtime.adapters import Adapter, adapters
    from gpuconv.runtime.device import Device, Future, Kernel, Stats, Tensor
    from gpuconv.runtime.session import Session

__version__ = "0.2.0"
__all__ = [
    "Adapter",
    "Bundle",
    "BundleError",
    "Device",
    "DeviceError",
    "Error",
    "Future",
    "InputError",
    "Kernel",
    "LimitError",
    "ModelError",
    "OutOfMemoryError",
    "Session",
    "Stats",
    "Tensor",
    "UnsupportedError",
    "UsageError",
    "adapters",
    "convert",
    "load",
    "operator",
    "wgsl_operator",
]

# Loaded on first use, so that the command line starts fast and running a bundle never loads the compiler.
_HOMES = {
    "convert": "api",
    "operator": "plugins",
    "wgsl_operator": "plugins",
    "Bundle": "bundle",
    "load": "bundle",
    "Adapter": "runtime.adapters",
    "adapters": "runtime.adapters",
    "Session": "runtime.session",
    **dict.fromkeys(["Device", "Future", "Kernel", "Stats", "Tensor"], "runtime.device"),
}


def __getattr__(name: str) -> Any:
    if name == "backend":
        return import_module("gpuconv.backend")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuconv' has no attribute {name!r}")
    return getattr(import_module(f"gpuconv.{_HOMES[name]}"), name)
