"""Finds the adapters of this machine."""

import logging
import os
import sys
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from gpuconv.errors import DeviceError
from gpuconv.target import Limits

KINDS = ("discrete", "integrated", "unknown", "software")  # fastest first
_KIND_OF = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "CPU": "software"}
_LIMIT_NAMES = {
    "max_binding_bytes": "max-storage-buffer-binding-size",
    "max_buffer_bytes": "max-buffer-size",
    "max_storage_buffers": "max-storage-buffers-per-shader-stage",
    "max_workgroup_bytes": "max-compute-workgroup-storage-size",
    "max_workgroup_invocations": "max-compute-invocations-per-workgroup",
    "max_workgroups": "max-compute-workgroups-per-dimension",
    "max_texture_size": "max-texture-dimension-2d",
}
_HOW_TO_GET_ONE = {
    "linux": "install your GPU's Vulkan driver, or a software one: `sudo apt-get install mesa-vulkan-drivers` "
    "(the package has that name on Fedora too; on Arch it is vulkan-swrast)",
    "darwin": "gpuconv needs Metal, which virtual machines often lack",
    "win32": "install your GPU's driver",
}


@dataclass(frozen=True)
class Adapter:
    """A GPU, or a driver that emulates one. `kind` is discrete, integrated, software or unknown."""

    index: int
    name: str
    kind: str
    backend: str
    driver: str
    limits: Limits
    features: frozenset[str]
    handle: Any = field(repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, {self.backend})"


def adapters() -> list[Adapter]:
    """The adapters that can run compute shaders, fastest first."""
    return list(_enumerate())


@cache
def _enumerate() -> tuple[Adapter, ...]:
    if sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")  # or Mesa complains on stderr
    import wgpu

    logger = logging.getLogger("wgpu")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # it warns about each backend that it tries and does not find
    try:
        handles = [h for h in wgpu.gpu.enumerate_adapters_sync() if h.limits[_LIMIT_NAMES["max_workgroups"]] > 0]
    finally:
        logger.setLevel(level)
    handles.sort(key=lambda h: (KINDS.index(_kind(h.info)), h.info["backend_type"].startswith("OpenGL")))
    return tuple(
        Adapter(
            index=index,
            name=handle.info["device"],
            kind=_kind(handle.info),
            backend=handle.info["backend_type"],
            driver=handle.info["description"],
            limits=Limits(**{key: handle.limits[name] for key, name in _LIMIT_NAMES.items()}),
            features=frozenset(handle.features),
            handle=handle,
        )
        for index, handle in enumerate(handles)
    )


def _kind(info: Any) -> str:
    return _KIND_OF.get(info["adapter_type"], "unknown")


def shortfall(adapter: Adapter, needs: dict[str, int]) -> str | None:
    """The first limit that the adapter does not meet, in words."""
    for key, need in needs.items():
        if need > (limit := getattr(adapter.limits, key)):
            return f"the bundle needs {key} of {need}, and {adapter.name} has {limit}"
    return None


def find_adapter(wanted: int | str | Adapter | None = None, needs: dict[str, int] | None = None) -> Adapter:
    """The fastest adapter that meets `needs` and matches `wanted`: an index, a kind, or part of a name."""
    found = adapters()
    if not found:
        raise DeviceError(f"no WebGPU adapter was found; {_HOW_TO_GET_ONE.get(sys.platform, _HOW_TO_GET_ONE['win32'])}")
    matches = [
        adapter for adapter in found if wanted in (None, adapter) or _matches(adapter, str(wanted).strip().lower())
    ]
    if not matches and str(wanted).isdecimal():
        matches = [adapter for adapter in found if len(str(wanted)) > 2 and str(wanted) in adapter.name]  # as in 4090
    if not matches:
        listing = "; ".join(f"{adapter.index}: {adapter}" for adapter in found)
        raise DeviceError(f"no adapter matches {wanted!r}; give an index, a kind or part of a name from: {listing}")
    for adapter in matches:
        if not shortfall(adapter, needs or {}):
            return adapter
    raise DeviceError(f"{shortfall(matches[0], needs or {})}; convert the model again with --limits adapter")


def _matches(adapter: Adapter, text: str) -> bool:
    if text.isdecimal():
        return int(text) == adapter.index
    return adapter.kind == text if text in KINDS else text in adapter.name.lower() or text == adapter.backend.lower()
