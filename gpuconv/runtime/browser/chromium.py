"""The user's own Chromium or Chrome, driven by Playwright, which must stay on one thread."""

import os
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from gpuconv.errors import DeviceError

T = TypeVar("T")
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_FLAGS = ["--enable-unsafe-webgpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
_ON_GPU = [
    "--enable-gpu",
    "--ignore-gpu-blocklist",
    *(["--enable-features=Vulkan", "--use-angle=vulkan"] if sys.platform == "linux" else []),
]
_ON_CPU = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]


def launch(playwright: Any, *, has_gpu: bool, flags: tuple[str, ...] = ()) -> Any:
    """GPUCONV_CHROMIUM names the program. Without it, the path is searched, and then Chrome's usual places."""
    program = os.environ.get("GPUCONV_CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    which = {"executable_path": program} if program else {"channel": "chrome"}
    return playwright.chromium.launch(args=[*_FLAGS, *(_ON_GPU if has_gpu else _ON_CPU), *flags], **which)


class Chromium:
    def __init__(self, has_gpu: bool) -> None:
        try:
            from playwright.sync_api import Error, sync_playwright
        except ImportError:
            raise DeviceError("the chromium adapter needs Playwright; install the extra `gpuconv[browser]`") from None
        self.error: type[Exception] = Error
        self._thread = ThreadPoolExecutor(1, "gpuconv-chromium")
        try:
            self.browser = self.call(lambda: launch(sync_playwright().start(), has_gpu=has_gpu))
        except Error as error:
            reason = str(error).strip().splitlines()[0]
            raise DeviceError(
                f"cannot start Chromium ({reason}); install it, or set GPUCONV_CHROMIUM to its path"
            ) from None
        self.name = f"Chromium {self.call(lambda: self.browser.version)}" + ("" if has_gpu else " without a GPU")

    def call(self, work: Callable[[], T]) -> T:
        return self._thread.submit(work).result()


@cache
def open_chromium(has_gpu: bool) -> Chromium:
    return Chromium(has_gpu)
