"""The process's one OpenGL context. It lives on a thread of its own, because a context belongs to a thread."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from gpuconv.errors import DeviceError

T = TypeVar("T")


class Gl:
    def __init__(self) -> None:
        try:
            import moderngl
        except ImportError:
            raise DeviceError("running the webgl target needs moderngl; install the extra `gpuconv[webgl]`") from None
        self._thread = ThreadPoolExecutor(1, "gpuconv-gl")
        self._error = moderngl.Error
        options: dict[str, Any] = {"backend": "egl"} if sys.platform == "linux" else {}
        try:
            self.context: Any = self.call(lambda: moderngl.create_context(standalone=True, require=430, **options))
        except Exception as error:  # glcontext raises nothing narrower
            raise DeviceError(
                f"no OpenGL 4.3 context could be opened ({error}); install your GPU's driver, or Mesa: "
                "`sudo apt-get install libegl1 libgl1 libgl1-mesa-dri`"
            ) from None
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


@cache
def open_gl() -> Gl:
    return Gl()
