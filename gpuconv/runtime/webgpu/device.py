"""Opens a wgpu device, and compiles kernels on it."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

from gpuconv.errors import DeviceError, OutOfMemoryError
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.process import once
from gpuconv.runtime.webgpu import link

BINDING_TYPES = {"read": "read-only-storage", "write": "storage", "uniform": "uniform"}
_WANTED_FEATURES = frozenset(["timestamp-query", "shader-f16", "subgroup"])


def native() -> ModuleType | None:
    """The fast path, unless this wgpu lacks it or GPUCONV_PORTABLE is set."""
    if os.environ.get("GPUCONV_PORTABLE"):
        return None
    try:
        from gpuconv.runtime.webgpu import native
    except ImportError:
        return None
    return native


def driver() -> ModuleType:
    """The module that has `Link`, `Mapped`, `write` and `submit`."""
    return native() or link


class device_errors:
    """Turns wgpu's errors into ours. It is a class because `contextmanager` would cost each run more."""

    def __init__(self, doing: str) -> None:
        self._doing = doing

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            return
        import wgpu

        if not isinstance(error, wgpu.GPUError | wgpu.GPUPipelineError | RuntimeError):
            return
        if isinstance(error, wgpu.GPUOutOfMemoryError) or "not enough memory" in str(error).lower():
            raise OutOfMemoryError(
                f"the device ran out of memory while {self._doing}; use smaller shapes or --favor memory"
            ) from None
        raise DeviceError(f"the device failed while {self._doing}: {str(error).strip()}") from None


def compile_error(text: str, source: str) -> str:
    """The compiler's reason, and the user's own line, without the layers of wgpu's report."""
    lines = [line.strip() for line in text.splitlines()]
    reasons = [re.sub(r"^(=|Shader.*?error:) *", "", line) for line in lines if re.match(r"=|Shader.*error: \S", line)]
    reason = "; ".join(dict.fromkeys(reasons)) or lines[-1]
    marked = re.findall(r"^\s*(\d+) │[^\n]*\n\s*│[ │]*[\^╰]", text, re.M) or re.findall(r"┌─ .*:(\d+):\d+", text)
    if not marked or int(marked[-1]) > len(rows := source.splitlines()):
        return f"the WGSL does not compile: {reason}"
    return f"line {marked[-1]} of the WGSL: {reason}\n  {rows[int(marked[-1]) - 1].strip()}"


class Gpu:
    """A device, shared by all sessions on its adapter because opening one is slow."""

    def __init__(self, adapter: Adapter) -> None:
        with device_errors("being opened"):
            self.device = adapter.handle.request_device_sync(
                required_features=sorted(adapter.features & _WANTED_FEATURES)
            )
        self._layouts: dict[tuple[str, ...], tuple[Any, Any]] = {}

    def layouts(self, bindings: Sequence[str]) -> tuple[Any, Any]:
        """The layouts of the bind group and of the pipeline. An automatic one would drop unused bindings."""
        key = tuple(bindings)
        if key not in self._layouts:
            entries = [
                {"binding": n, "visibility": "COMPUTE", "buffer": {"type": BINDING_TYPES[use]}}
                for n, use in enumerate(key)
            ]
            group = self.device.create_bind_group_layout(entries=entries)
            self._layouts.setdefault(key, (group, self.device.create_pipeline_layout(bind_group_layouts=[group])))
        return self._layouts[key]

    def pipeline(self, code: str, bindings: Sequence[str], bounds_checks: bool) -> Any:
        fast = None if bounds_checks else native()
        try:
            with device_errors("compiling kernels"):
                module = (
                    fast.unchecked_shader_module(self.device, code)
                    if fast
                    else self.device.create_shader_module(code=code)
                )
        except DeviceError as error:
            if "┌─" not in str(error):  # how the compiler marks a place in the source
                raise
            raise DeviceError(f"a kernel of the bundle does not compile: {compile_error(str(error), code)}") from None
        return self.device.create_compute_pipeline(
            layout=self.layouts(bindings)[1], compute={"module": module, "entry_point": "main"}
        )

    def pipelines(self, kernels: Sequence[tuple[str, Sequence[str]]], bounds_checks: bool) -> Iterator[Any]:
        """Compile in parallel: drivers do that outside Python's lock."""
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            yield from pool.map(lambda kernel: self.pipeline(kernel[0], kernel[1], bounds_checks), kernels)
        finally:
            pool.shutdown(cancel_futures=True)


@once
def open_gpu(adapter: Adapter) -> Gpu:
    return Gpu(adapter)
