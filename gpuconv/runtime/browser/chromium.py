"""The user's own Chromium, Chrome or Edge."""

import atexit
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from gpuconv.bundle.disk import Bytes
from gpuconv.errors import DeviceError
from gpuconv.runtime.browser.link import Link
from gpuconv.runtime.browser.replies import as_text
from gpuconv.runtime.browser.visitor import Visitor
from gpuconv.runtime.process import note_driver

_START_SECONDS = 120
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "microsoft-edge")
_MAC_APPS = ("Google Chrome", "Chromium", "Microsoft Edge")
_WINDOWS_FOLDERS = ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")
_WINDOWS_PROGRAMS = [
    ("Google", "Chrome", "Application", "chrome.exe"),
    ("Chromium", "Application", "chrome.exe"),
    ("Microsoft", "Edge", "Application", "msedge.exe"),
]
_FLAGS = ["--enable-unsafe-webgpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
_HEADLESS = [
    "--headless",
    "--no-sandbox",  # which containers cannot give. It opens only our page
    "--no-first-run",
    "--no-proxy-server",
    "--disable-dev-shm-usage",
    "--disable-extensions",
    "--password-store=basic",
    "--use-mock-keychain",
    "--enable-webgpu-developer-features",  # the GPU's full name, and timestamps that are not rounded
]
_ON_GPU = [
    "--enable-gpu",
    "--ignore-gpu-blocklist",
    *(
        ["--enable-features=Vulkan", "--use-angle=vulkan", "--disable-vulkan-surface"]
        if sys.platform == "linux"
        else []
    ),
    "--enable-dawn-features=vulkan_enable_f16_on_nvidia",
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
    """For what needs Playwright, as tests do."""
    program = find_program()
    which = {"executable_path": program} if program else {"channel": "chrome"}
    return playwright.chromium.launch(args=[*_FLAGS, *(_ON_GPU if has_gpu else _ON_CPU), *flags], **which)


class Chromium:
    """A headless one with a fresh profile, at the other end of a link that also serves `files`."""

    def __init__(self, has_gpu: bool, flags: Sequence[str] = (), files: Mapping[str, Bytes] = {}) -> None:
        advice = "install it, or set GPUCONV_CHROMIUM to its path"
        if not (program := find_program()):
            raise DeviceError(f"cannot find Chromium, Chrome or Edge; {advice}")
        with ExitStack() as stack:
            profile = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuconv-", ignore_cleanup_errors=True))
            log = stack.enter_context(tempfile.TemporaryFile())
            self.link = stack.enter_context(closing(Link(files=files)))
            words = [program, *_FLAGS, *_HEADLESS, *(_ON_GPU if has_gpu else _ON_CPU), *flags]
            words += [f"--user-data-dir={profile}", f"{self.link.url}#own"]
            try:  # in a session of its own, which Ctrl-C does not reach
                process = subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                raise DeviceError(f"cannot start {program}: {error.strerror}; {advice}") from None
            stack.callback(_end, process)
            deadline = time.monotonic() + _START_SECONDS
            while not self.link.wait(0.1):
                if process.poll() or time.monotonic() > deadline:
                    log.seek(0)
                    said = as_text(log.read().decode(errors="replace")[-200:], 200) or "it opened no page"
                    raise DeviceError(f"cannot start {program} ({said}); {advice}")
            self._ending, self._owner = stack.pop_all(), os.getpid()
        atexit.register(self.close)

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._ending.close()


def _end(process: "subprocess.Popen[bytes]") -> None:
    """With its helpers, which would go on writing to the profile."""
    with suppress(OSError):
        process.kill() if sys.platform == "win32" else os.killpg(process.pid, signal.SIGKILL)
    process.wait()


_opened: list[tuple[Chromium, Visitor]] = []
_lock = threading.Lock()


def open_chromium(has_gpu: bool) -> Visitor:
    """One for the process, or another if its page has crashed."""
    with _lock:
        if _opened and _opened[0][0].link.failure:
            _opened.pop()[0].close()
        if not _opened:
            note_driver("browser")
            browser = Chromium(has_gpu)
            _opened.append((browser, Visitor(browser.link, "chromium")))
        return _opened[0][1]
