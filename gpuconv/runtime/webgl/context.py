"""The process's one OpenGL context. It lives on a thread of its own, because a context belongs to a thread."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from gpuconv.errors import DeviceError
from gpuconv.runtime.process import note_driver, once

T = TypeVar("T")
_ADVICE = {
    "linux": "install your GPU's driver, or Mesa: `sudo apt-get install libegl1 libgl1 libgl1-mesa-dri`",
    "darwin": "macOS stops at 4.1, so run the webgl target with --adapter chromium",
}
_OTHER_ADVICE = "install your GPU's driver, or run the webgl target with --adapter chromium"


class Gl:
    def __init__(self) -> None:
        try:
            import moderngl
        except ImportError:
            raise DeviceError("running the webgl target needs moderngl; install the extra `gpuconv[webgl]`") from None
        note_driver("webgl")
        self._thread = ThreadPoolExecutor(1, "gpuconv-gl")
        self._error = moderngl.Error
        self.context: Any = self.call(lambda: _create_context(moderngl))
        self._idle = self.call(lambda: self.context.simple_framebuffer((1, 1)))
        self.info: dict[str, Any] = self.call(lambda: self.context.info)

    def call(self, work: Callable[[], T]) -> T:
        try:
            return self._thread.submit(work).result()
        except self._error as error:
            raise DeviceError(f"OpenGL failed: {str(error).strip()}") from None

    def release(self, items: list[Any]) -> None:
        """Does not wait: a finaliser may run on any thread, this one included."""

        def work() -> None:
            self._idle.use()  # moderngl rebinds the last framebuffer that was used, even a deleted one
            for item in items:
                item.release()

        with suppress(RuntimeError):  # the interpreter is shutting down
            self._thread.submit(work)


def _create_context(moderngl: Any) -> Any:
    """On Linux, EGL needs no display. The platform's own backend is WGL, CGL, or GLX where there is a display."""
    backends: list[dict[str, str]] = [{"backend": "egl"}] if sys.platform == "linux" else []
    backends += [{}] if not backends or os.environ.get("DISPLAY") else []
    errors = []
    for options in backends:
        try:
            return moderngl.create_context(standalone=True, require=430, **options)
        except Exception as error:  # glcontext raises nothing narrower
            errors.append(error)
    advice = _ADVICE.get(sys.platform, _OTHER_ADVICE)
    raise DeviceError(f"no OpenGL 4.3 context could be opened ({errors[0]}); {advice}")


@once
def open_gl() -> Gl:
    return Gl()
