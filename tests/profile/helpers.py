"""Small models, made-up reports and planted faults, shared by the tests of profiling and of batches."""

import dataclasses
import shutil
from contextlib import contextmanager

import numpy as np
import onnx

from gpuconv.schedule import Scheduler

# Markup of every kind that a report is written in, and a terminal's escape.
HOSTILE = "[bold red]a[/]</td><script>document.title='x'</script>&lt;|`b`*c*]]>\x1b[2J"
HOSTILE_SHOWN = HOSTILE.replace("\x1b", "?")


def save_model(path, text, names=None, **weights):
    """`text` is a graph in ONNX's own syntax. A weight is an array, or the shape of a seeded one."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> model {text}')
    random = np.random.default_rng(0)
    for name, data in weights.items():
        array = random.normal(0, 0.3, data) if isinstance(data, tuple) else data
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array, np.float32), name))
    for node in model.graph.node:
        node.name = (names or {}).get(node.name, node.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def save_network(path, names=None):
    """Three kernels, of which the first two fuse several nodes."""
    text = """(float[4, 8] x) => (float[4, 8] y) {
        [first] a = MatMul(x, w) [bias] b = Add(a, c) [squash] d = Tanh(b)
        [second] e = MatMul(d, v) [gate] f = Sigmoid(e)
        [normalize] y = Softmax(f)
    }"""
    return save_model(path, text, names, w=(8, 8), c=(8,), v=(8, 8))


def plant_fault(monkeypatch, is_faulty, factor=1.1, where=lambda schedule: True):
    """Scale the result of each kernel whose source nodes satisfy `is_faulty`, in the schedules that satisfy `where`."""
    schedules = Scheduler.schedules

    def spoil(kernel):
        return (
            dataclasses.replace(kernel, epilogue=kernel.epilogue * factor) if is_faulty({*kernel.sources}) else kernel
        )

    def schedule_wrongly(scheduler):
        return [
            dataclasses.replace(s, kernels=list(map(spoil, s.kernels))) if where(s) else s for s in schedules(scheduler)
        ]

    monkeypatch.setattr(Scheduler, "schedules", schedule_wrongly)


def timings(kernels=(6.0, 3.0, 1.0), seed=0, adapter="GPU", kind="discrete", cores=2.0, noise=0.03):
    """A profile whose samples scatter as real ones do: always upwards, and in bursts."""
    random = np.random.default_rng(seed)

    def samples(ms, count):
        bursts = np.repeat(random.random(count // 10) < 0.15, 10)
        return (ms * (1 + random.exponential(noise, count) + 0.5 * bursts)).tolist()

    stretch = 2 / cores
    latency = samples(sum(kernels) * stretch, 200)
    rows = [
        {"name": f"matmul_{n}", "sources": [f"node{n}"], "ms": ms * stretch, "samples_ms": samples(ms * stretch, 50)}
        for n, ms in enumerate(kernels)
    ]
    return {
        "format": "gpuconv-profile",
        "version": 1,
        "adapter": {"index": 0, "name": adapter, "kind": kind, "backend": "Vulkan", "driver": "1.0"},
        "processor": {"name": "CPU", "cores_used": cores, "samples_ms": samples(2 * sum(kernels), 50)},
        "target": "webgpu",
        "inputs": {"x": [1]},
        "latency_ms": {"median": float(np.median(latency)), "samples": latency},
        "kernels": rows,
    }


@contextmanager
def open_page(path):
    """The file in Chromium, and a list of every request and complaint that it caused."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "these tests need Chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
        page, events = browser.new_page(offline=True), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(path.as_uri())
        yield page, events
        browser.close()


def words(text):
    """Without the line breaks and padding of a terminal's tables."""
    return " ".join(text.split())
