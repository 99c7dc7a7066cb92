"""Compiles each class's kernels for a GPU of that class that is not here, and checks spills and occupancy.

Usage: python -m benchmarks.foreign [-v] [NAME|BUNDLE...], with names of the test corpus. It needs Debian on x86-64.

No kernel may spill. The float32 networks, and a bundle, must also reach each GPU's occupancy.
Mesa's drivers run over its no-op DRM shims, which are unpacked from Debian's backports into a cache folder. Nothing
executes, and these are not the vendors' compilers: a spill or a collapse of occupancy is real, but no time follows.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gpuconv
from benchmarks import llama

MESA = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mesa-shims")
LIBRARIES = MESA / "root/usr/lib/x86_64-linux-gnu"
_MARK = "=== kernel"
_CNNS = (
    *("ppocr4-det", "ppocr6-rec", "ppocr-cls", "tflite-face-detect", "tflite-face-landmark", "tflite-palm"),
    *("tflite-hand-landmark", "tflite-pose-detect", "tflite-selfie", "tfjs-blazeface", "tfjs-facemesh"),
    *("tfjs-handdetect", "tfjs-handskeleton", "tfjs-movenet", "tfjs-posenet", "tfjs-selfie", "tfjs-esrgan-x2"),
)
_MINILMS: dict[str, dict[str, Any]] = {
    "minilm": {},
    "minilm-int4": {"weights": "int4"},
    **{f"minilm-{name}-arithmetic": {"arithmetic": name} for name in ("fp16", "int8")},
}
_DECODERS = ("llama-135m", "llama-1.1b-int8", "qwen-0.6b")


@dataclass(frozen=True)
class Compiler:
    """The patterns find the registers, the occupancy and the spills in what the driver prints."""

    name: str
    gpu: str  # the class whose kernels it gets
    least: int  # occupancy
    unit: str
    shim: str
    driver: str
    settings: dict[str, str]
    patterns: tuple[str, str, str]
    halves: bool = True  # whether wgpu offers shader-f16 on it


COMPILERS = (
    Compiler(
        *("Apple M1", "integrated", 576, "threads", "asahi", "asahi", {"AGX_MESA_DEBUG": "shaderdb"}),
        (r"(\d+) gprs", r"(\d+) threads", r"(\d+):\d+ spills"),
    ),
    Compiler(
        *("Radeon 780M", "integrated", 8, "waves", "amdgpu", "radeon"),
        {"AMDGPU_GPU_ID": "phoenix", "RADV_DEBUG": "shaderstats"},
        (r"\nVGPRs: (\d+)", r"Subgroups per SIMD: (\d+)", r"Spilled VGPRs: (\d+)"),
    ),
    Compiler(
        *("Adreno 740", "mobile", 8, "waves", "freedreno", "freedreno", {"FD_GPU_ID": "740", "IR3_SHADER_DEBUG": "cs"}),
        (r"(\d+) full", r"(\d+) max_waves", r"(?s)^.*?\bstp\.[a-z](\d+)"),
        halves=False,
    ),
)


def install() -> None:
    """With a state of apt's own, so that nothing on the system changes."""
    for folder in "lists/partial", "cache/archives/partial", "debs", "none":
        (MESA / folder).mkdir(parents=True, exist_ok=True)
    listed = subprocess.check_output(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"], text=True)
    line = f"deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {listed.split()[0]} {{}} main\n"
    (MESA / "sources.list").write_text(line.format("trixie") + line.format("trixie-backports"))
    (MESA / "status").touch()
    places = {"Etc::sourcelist": "sources.list", "Etc::sourceparts": "none", "State::lists": "lists"}
    places |= {"State::status": "status", "Cache": "cache"}
    apt = ["apt-get", "-qq", "-oAPT::Sandbox::User=root", *(f"-oDir::{k}={MESA / v}" for k, v in places.items())]
    subprocess.run([*apt, "update"], check=True)
    wanted = ["install", "--no-install-recommends", "mesa-vulkan-drivers", "mesa-drm-shim"]
    plan = subprocess.check_output([*apt, "-s", "-t", "trixie-backports", *wanted], text=True)
    packages = [f"{name}={version}" for name, version in re.findall(r"^Inst (\S+) \((\S+)", plan, re.M)]
    subprocess.run([*apt, "download", *packages], cwd=MESA / "debs", check=True)
    for package in (MESA / "debs").iterdir():
        subprocess.run(["dpkg-deb", "-x", package, MESA / "root"], check=True)


def compile_each() -> None:
    """In the driver's process. The sources come on standard input."""
    import wgpu

    adapter = wgpu.gpu.enumerate_adapters_sync()[0]
    device = adapter.request_device_sync(required_features=sorted(adapter.features & {"shader-f16", "subgroup"}))
    for code in json.load(sys.stdin):
        os.write(2, f"\n{_MARK}\n".encode())
        try:
            module = device.create_shader_module(code=code.replace("enable subgroups;", ""))
            device.create_compute_pipeline(layout="auto", compute={"module": module})
        except wgpu.GPUError as error:
            os.write(2, str(error).encode())
    os._exit(0)


def measure(compiler: Compiler, sources: list[str]) -> list[tuple[int, ...]]:
    """Registers, occupancy and spills of each kernel. One that does not compile has no occupancy."""
    if not LIBRARIES.exists():
        install()
    settings = {
        **compiler.settings,
        "MESA_SHADER_CACHE_DISABLE": "true",
        "WGPU_BACKEND_TYPE": "Vulkan",
        "XDG_RUNTIME_DIR": str(MESA),
        "VK_ICD_FILENAMES": f"{MESA}/root/usr/share/vulkan/icd.d/{compiler.driver}_icd.json",
        "VK_LOADER_LAYERS_DISABLE": "~implicit~",
    }
    words = [
        LIBRARIES / "ld-linux-x86-64.so.2",
        "--library-path",
        f"{LIBRARIES}:/usr/lib/x86_64-linux-gnu:/usr/local/lib",
    ]
    words += ["--preload", LIBRARIES / f"lib{compiler.shim}_noop_drm_shim.so", sys.executable]
    log = subprocess.run(
        [*words, "-m", "benchmarks.foreign", "--compile"],
        input=json.dumps(sources),
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
    parts = log.split(_MARK)[1:]
    if len(parts) != len(sources):
        sys.exit(f"{compiler.name}: the compiler stopped: {log[-300:]}")
    return [tuple(int((re.findall(pattern, part) or [0])[-1]) for pattern in compiler.patterns) for part in parts]


def kernels_for(bundle: gpuconv.Bundle, gpu: str) -> list[str]:
    """Of every class of sizes. Matrix units are Dawn's alone."""
    views = (bundle.view(v) for v in bundle.manifest.all_variants if v.target == "webgpu" and gpu in (v.gpus or [gpu]))
    found = (view.source(view.manifest.kernels[step.kernel]) for view in views for step in view.plan().steps)
    distinct = {re.sub(r"(?m)^//.*\n", "", source): source for source in found}  # a driver prints only the first
    return [source for source in distinct.values() if "subgroup_matrix" not in source]


def bundle_for(name: str) -> gpuconv.Bundle:
    from tests import corpus

    if os.path.isdir(name):
        return gpuconv.load(name)
    if name in llama.SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            llama.write(llama.SHAPES[name]._replace(layers=2, words=8192), path := Path(folder, "model.onnx"))
            return gpuconv.convert(path, context=2048, precision="fp16")
    if name.startswith("minilm"):
        dims = {"batch_size": (1, 32), "sequence_length": (1, 512)}
        return gpuconv.convert(corpus.model_path("minilm"), dims=dims, **_MINILMS[name])
    return gpuconv.convert(corpus.model_path(name), shapes={key: x.shape for key, x in corpus.inputs(name).items()})


def main(words: list[str]) -> int:
    failures = 0
    for name in [word for word in words if word != "-v"] or [*_CNNS, *_MINILMS, *_DECODERS]:
        bundle, cells = bundle_for(name), []
        for compiler in COMPILERS:
            sources = [s for s in kernels_for(bundle, compiler.gpu) if compiler.halves or "enable f16" not in s]
            results = measure(compiler, sources)
            wanted = compiler.least if name in (*_CNNS, "minilm") or os.path.isdir(name) else 1
            poor = [(result, code) for result, code in zip(results, sources) if result[2] or result[1] < wanted]
            failures += len(poor)
            least, spills = min(result[1] for result in results), sum(result[2] > 0 for result in results)
            cells.append(f"{compiler.name}: {least} {compiler.unit}, {spills} of {len(results)} spill")
            for result, code in poor if "-v" in words else ():
                print(f"  {compiler.name} {result} {next(line for line in code.splitlines() if line.startswith('//'))}")
        print(f"{name:22} {'; '.join(cells)}", flush=True)
    print(f"{failures} kernels spill or leave too few threads")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(compile_each() if sys.argv[1:] == ["--compile"] else main(sys.argv[1:]))
