"""Calls a function of a page's module in a fresh browser, whose caches are empty."""

import json
import os
import queue
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from gpuconv.runtime.browser.chromium import find_program

HERE = Path(__file__).parent
MODULES = HERE.parents[1] / "node_modules"
PEERS = Path(os.environ.get("GPUCONV_PEERS") or Path(tempfile.gettempdir(), "gpuconv-peers"))
_FLAGS = [
    *("--headless", "--no-sandbox", "--no-first-run", "--disable-background-networking", "--disable-component-update"),
    *("--enable-unsafe-webgpu", "--enable-dawn-features=vulkan_enable_f16_on_nvidia"),
    "--disable-dawn-features=timestamp_quantization",
]
_ON_GPU = ["--enable-gpu", "--ignore-gpu-blocklist", "--use-angle=vulkan", "--enable-features=Vulkan"]
_ON_GPU += ["--disable-vulkan-surface"]
_IN_SOFTWARE = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
_PAGE = """<!doctype html><script type="module">
const [module, name, ...rest] = await (await fetch("/call")).json();
// There is no adapter until the GPU process has started.
for (let tries = 0; tries < 50 && !(await navigator.gpu.requestAdapter()); tries++) {
  await new Promise((wake) => setTimeout(wake, 100));
}
const failure = (error) => ({ failed: `${error?.stack ?? error}` });
const result = await import(module).then((page) => page[name](...rest)).catch(failure);
fetch("/", { method: "POST", body: JSON.stringify(result) });
</script>"""


class Failed(Exception):
    pass


def gather_peers() -> None:
    """From `npm install`, unless GPUCONV_PEERS names a folder that has them."""
    if (PEERS / "litert.js").exists():
        return
    shutil.copytree(MODULES / "@litertjs/core/wasm", PEERS / "litert", dirs_exist_ok=True)
    for pattern in "ort.webgpu.min.mjs", "ort-wasm-simd-threaded.asyncify.*":
        for file in (MODULES / "onnxruntime-web/dist").glob(pattern):
            shutil.copy(file, PEERS)
    bundling = ["@litertjs/core", "--bundle", "--format=esm", "--log-level=error", f"--outfile={PEERS / 'litert.js'}"]
    subprocess.run([MODULES / ".bin/esbuild", *bundling], cwd=MODULES.parent, check=True)


def _cpu_seconds(group: int) -> float:
    """Of all the browser's processes, on Linux."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            ticks += (int(fields[11]) + int(fields[12])) * (int(fields[2]) == group)
    return ticks / os.sysconf("SC_CLK_TCK")


def call(site: Path, module: str, function: str, *arguments: object, seconds: float = 120) -> Any:
    """The page finds `site` at /site/. With GPUCONV_SOFTWARE set, it runs without a GPU, to try the scripts."""
    results: queue.Queue[Any] = queue.Queue()
    folders = {"site": site, "peers": PEERS, "pages": HERE}

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            _, top, *rest = path.split("/")
            return str(folders.get(top, HERE).joinpath(*(part for part in rest if part != "..")))

        def end_headers(self) -> None:
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            super().end_headers()

        def say(self, text: str, kind: str = "application/json") -> None:
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

        def do_GET(self) -> None:
            if self.path == "/":
                self.say(_PAGE, "text/html")
            elif self.path in ("/call", "/cpu"):
                self.say(
                    json.dumps([module, function, *arguments] if self.path == "/call" else _cpu_seconds(browser.pid))
                )
            else:
                super().do_GET()

        def do_POST(self) -> None:
            result = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.say("")
            results.put(result)

        def log_message(self, *_: object) -> None:
            pass

    if not (program := find_program()):
        raise SystemExit("install Chromium, or set GPUCONV_CHROMIUM to its path")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
    ):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        flags = [
            *_FLAGS,
            *(_IN_SOFTWARE if os.environ.get("GPUCONV_SOFTWARE") else _ON_GPU),
            f"--user-data-dir={profile}",
        ]
        browser = subprocess.Popen(
            [program, *flags, f"http://127.0.0.1:{server.server_port}/"],
            env={**os.environ, "__GL_SHADER_DISK_CACHE": "0"},
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            result = results.get(timeout=seconds)
        except queue.Empty:
            raise Failed(f"no answer in {seconds} s") from None
        finally:
            os.killpg(browser.pid, signal.SIGKILL)
            browser.wait()
            server.shutdown()
    if isinstance(result, dict) and "failed" in result:
        raise Failed(result["failed"][:400])
    return result
