"""The user's own Chromium, Chrome or Edge, driven by Playwright, which must stay on one thread."""

import os
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from gpuconv.errors import DeviceError
from gpuconv.runtime.process import once

T = TypeVar("T")
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "microsoft-edge")
_MAC_APPS = ("Google Chrome", "Chromium", "Microsoft Edge")
_WINDOWS_FOLDERS = ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")
_WINDOWS_PROGRAMS = [
    ("Google", "Chrome", "Application", "chrome.exe"),
    ("Chromium", "Application", "chrome.exe"),
    ("Microsoft", "Edge", "Application", "msedge.exe"),
]
_FLAGS = ["--enable-unsafe-webgpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
_ON_GPU = [
    "--enable-gpu",
    "--ignore-gpu-blocklist",
    *(["--enable-features=Vulkan", "--use-angle=vulkan"] if sys.platform == "linux" else []),
]
_ON_CPU = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    *(["--enable-features=Vulkan", "--use-vulkan=swiftshader"] if sys.platform == "linux" else []),  # for canvases
]


def find_program() -> str | None:
    """GPUCONV_CHROMIUM, or else a browser on the path, or else one where its installer puts it."""
    places: list[str] = []
    if sys.platform == "darwin":
        folders = ["/Applications", os.path.expanduser("~/Applications")]
        places = [os.path.join(top, f"{app}.app", "Contents", "MacOS", app) for app in _MAC_APPS for top in folders]
    elif sys.platform == "win32":
        folders = [os.environ[name] for name in _WINDOWS_FOLDERS if name in os.environ]
        places = [os.path.join(top, *parts) for parts in _WINDOWS_PROGRAMS for top in folders]
    found = [os.environ.get("GPUCONV_CHROMIUM"), *map(shutil.which, _NAMES), *filter(os.path.isfile, places)]
    return next(filter(None, found), None)


def launch(playwright: Any, *, has_gpu: bool, flags: tuple[str, ...] = ()) -> Any:
    program = find_program()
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


@once
def open_chromium(has_gpu: bool) -> Chromium:
    return Chromium(has_gpu)
