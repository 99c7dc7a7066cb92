"""Finds the adapters of this machine."""

import dataclasses
import importlib.util
import logging
import os
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuconv.errors import DeviceError
from gpuconv.runtime.process import note_driver, once
from gpuconv.target import Limits

KINDS = ("discrete", "integrated", "unknown", "cpu", "software")  # fastest first
BROWSERS = ("chromium", "remote")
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
    """A device, and the one target that it runs. `kind` is one of KINDS or of BROWSERS."""

    index: int
    name: str
    kind: str
    target: str
    backend: str
    driver: str
    limits: Limits
    features: frozenset[str] = frozenset()
    handle: Any = field(default=None, repr=False, compare=False)

    @property
    def in_browser(self) -> bool:
        return self.kind in BROWSERS

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, {self.target} on {self.backend})"


def adapters() -> list[Adapter]:
    """This machine's adapters, target by target, and fastest first."""
    return [adapter for target in _FINDERS for adapter in _found(target)[0]]


def missing() -> dict[str, str]:
    """For each target that has no adapter here, why not and how to get one."""
    return {target: str(error) for target in _FINDERS if (error := _found(target)[1])}


@once
def _found(target: str) -> tuple[list[Adapter], DeviceError | None]:
    """The adapters of one target, or why there are none. Looking is slow, so it waits until it is needed."""
    if sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")  # or Mesa complains on stderr
    earlier = list(_FINDERS)[: list(_FINDERS).index(target)]
    try:
        found = _FINDERS[target]()
    except DeviceError as error:
        return [], error
    first = sum(len(_found(other)[0]) for other in earlier)
    return [dataclasses.replace(adapter, index=index) for index, adapter in enumerate(found, first)], None


def _webgpu_adapters() -> list[Adapter]:
    import wgpu

    from gpuconv.runtime.webgpu.device import native

    note_driver("webgpu")
    native()  # loading it makes wgpu's first calls quicker
    logger = logging.getLogger("wgpu")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # it warns about each backend that it tries and does not find
    try:
        handles = [h for h in wgpu.gpu.enumerate_adapters_sync() if h.limits[_LIMIT_NAMES["max_workgroups"]] > 0]
    finally:
        logger.setLevel(level)
    if not handles:
        raise DeviceError(f"no WebGPU adapter was found; {_HOW_TO_GET_ONE.get(sys.platform, _HOW_TO_GET_ONE['win32'])}")
    found = [
        Adapter(
            index=0,
            name=handle.info["device"],
            kind=_KIND_OF.get(handle.info["adapter_type"], "unknown"),
            target="webgpu",
            backend=handle.info["backend_type"],
            driver=handle.info["description"],
            limits=Limits(**{key: handle.limits[name] for key, name in _LIMIT_NAMES.items()}),
            features=frozenset(handle.features),
            handle=handle,
        )
        for handle in handles
    ]
    return sorted(found, key=lambda adapter: (KINDS.index(adapter.kind), adapter.backend.startswith("OpenGL")))


def _webgl_adapters() -> list[Adapter]:
    from gpuconv.runtime.webgl.context import open_gl

    info = open_gl().info
    name = info["GL_RENDERER"]
    # OpenGL does not say what kind of device it has, but WebGPU may know the same one.
    kind = next((other.kind for other in _found("webgpu")[0] if other.name in name), "unknown")
    kind = "software" if re.search("llvmpipe|softpipe|swiftshader", name, re.I) else kind
    limits = Limits(max_texture_size=info["GL_MAX_TEXTURE_SIZE"], max_texture_units=info["GL_MAX_TEXTURE_IMAGE_UNITS"])
    return [Adapter(0, name, kind, "webgl", "OpenGL", info["GL_VERSION"], limits)]


def _wasm_adapters() -> list[Adapter]:
    if not importlib.util.find_spec("wasmtime"):
        raise DeviceError("running the wasm target needs wasmtime; install it with `pip install wasmtime`")
    return [Adapter(0, "cpu", "cpu", "wasm", "wasmtime", f"{thread_count()} threads", Limits())]


def thread_count() -> int:
    """How many threads the cpu adapter uses: GPUCONV_THREADS, or else one for each core, up to eight."""
    wanted = os.environ.get("GPUCONV_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(wanted), 1) if wanted.isdecimal() else min(cores, 8)


_FINDERS = {"webgpu": _webgpu_adapters, "webgl": _webgl_adapters, "wasm": _wasm_adapters}


def _in_browser(kind: str, targets: Collection[str]) -> list[Adapter]:
    """A browser is used only when it is asked for."""
    if kind == "remote":
        from gpuconv.runtime.browser.remote import open_remote

        return open_remote().offering(targets)
    from gpuconv.runtime.browser.chromium import open_chromium

    return open_chromium(any(adapter.kind != "software" for adapter in _found("webgpu")[0])).offering(targets)


def shortfall(adapter: Adapter, needs: Mapping[str, int]) -> str | None:
    """The first limit that the adapter does not meet, in words."""
    for key, need in needs.items():
        if need > (limit := getattr(adapter.limits, key)):
            return f"the bundle needs {key} of {need}, and {adapter.name} has {limit}"
    return None


def find_adapter(wanted: int | str | Adapter | None = None, target: str | None = None) -> Adapter:
    """The fastest adapter that matches `wanted` (an index, a kind, a target or part of a name) and runs `target`."""
    return choose_adapter(wanted, {name: {} for name in ([target] if target else _FINDERS)})


def choose_adapter(wanted: int | str | Adapter | None, needs: Mapping[str, Mapping[str, int]]) -> Adapter:
    """As `find_adapter`, among the targets in `needs`, each with the limits that its plan needs."""
    kind = wanted.kind if isinstance(wanted, Adapter) else str(wanted).strip().lower().replace("chrome", "chromium")
    matches = sorted(_in_browser(kind, needs), key=lambda adapter: adapter != wanted) if kind in BROWSERS else []
    able = [adapter for adapter in matches if not shortfall(adapter, needs[adapter.target])]
    if able:
        return able[0]
    for target in (name for name in _FINDERS if name in needs and kind not in BROWSERS):
        matches += [adapter for adapter in _found(target)[0] if _matches(adapter, wanted)]
        able = [adapter for adapter in matches if not shortfall(adapter, needs[adapter.target])]
        if able and (wanted is not None or able[0].kind != "software"):
            break
    if able:
        return min(able, key=lambda adapter: KINDS.index(adapter.kind))
    if matches:
        raise DeviceError(
            f"{shortfall(matches[0], needs[matches[0].target])}; convert the model again with --limits adapter"
        )
    errors = {target: error for target in needs if target in _FINDERS and (error := _found(target)[1])}
    if errors and (len(errors) == len(needs) or wanted in errors):
        raise errors.get(str(wanted)) or next(iter(errors.values()))
    if other := next((adapter for adapter in adapters() if _matches(adapter, wanted)), None):
        raise DeviceError(
            f"{other} cannot run {' or '.join(needs)}; choose another adapter, or convert with --target {other.target}"
        )
    listing = "".join(f"\n  {adapter.index}: {adapter}" for adapter in adapters())
    advice = f"\n{errors['webgpu']}" if "webgpu" in errors else ""
    raise DeviceError(f"no adapter matches {wanted!r}; give an index, a kind or part of a name from:{listing}{advice}")


def _matches(adapter: Adapter, wanted: int | str | Adapter | None) -> bool:
    if wanted is None or isinstance(wanted, Adapter):
        return wanted in (None, adapter)
    text = str(wanted).strip().lower()
    if text.isdecimal() and len(text) < 3:  # a longer number is part of a name, as in 4090
        return int(text) == adapter.index
    return (
        adapter.kind == text
        if text in KINDS
        else text in adapter.name.lower() or text in (adapter.target, adapter.backend.lower())
    )
