"""examples/camera, on a fake camera that shows an astronaut."""

import re
import threading

import numpy as np
import pytest
import skimage.data
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from examples.camera import build
from gpuconv.runtime.browser.chromium import launch
from gpuconv.runtime.browser.server import Server
from tests import corpus
from tests.browser.conftest import AS_HARDWARE
from tests.browser.test_pictures import SPY

# The page goes on for as long as frames come, so each comes only when the test asks for it.
ONE_BY_ONE = """
    const request = HTMLVideoElement.prototype.requestVideoFrameCallback;
    HTMLVideoElement.prototype.requestVideoFrameCallback = function (then) {
        globalThis.next = () => ((globalThis.next = null), request.call(this, then));
    };
"""
SHOWN = """() => {
    const small = new OffscreenCanvas(64, 36).getContext("2d");
    small.drawImage(document.querySelector("canvas"), 0, 0, 64, 36);
    return Array.from(small.getImageData(0, 0, 64, 36).data);
}"""


def litert_mask(path, picture):
    runtime = Interpreter(str(path))
    runtime.allocate_tensors()
    small = np.asarray(picture.resize((256, 256), Image.Resampling.BILINEAR), np.float32) / 255
    runtime.set_tensor(runtime.get_input_details()[0]["index"], small[None])
    runtime.invoke()
    mask = runtime.get_tensor(runtime.get_output_details()[0]["index"])[0, :, :, 0]
    return np.asarray(Image.fromarray(mask).resize((64, 36), Image.Resampling.BILINEAR)) > 0.5


@pytest.mark.parametrize("target", ["wasm", *(pytest.param(t, marks=pytest.mark.sweep) for t in ("webgpu", "webgl"))])
def test_a_720p_camera_is_cut_out_on_the_canvas(target, tmp_path):
    from playwright.sync_api import sync_playwright

    picture = Image.fromarray(skimage.data.astronaut()[:288]).resize((1280, 720))
    picture.save(tmp_path / "camera.mjpeg", "JPEG", quality=95)
    model = corpus.model_path("tflite-selfie")
    files = {name: (build.HERE / name).read_bytes() for name in ("index.html", "main.js")}
    files |= {f"model/{name}": data for name, data in build.convert(model, (target,)).files().items()}
    fake = "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"
    with Server(files) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        flags = (*fake, f"--use-file-for-fake-video-capture={tmp_path / 'camera.mjpeg'}")
        page = launch(playwright, has_gpu=False, flags=flags).new_page()
        page.set_default_timeout(300_000)
        page.add_init_script(AS_HARDWARE + SPY + ONE_BY_ONE)
        page.goto(server.url)
        is_waiting = "globalThis.next || document.querySelector('output').value.startsWith('stopped')"
        page.wait_for_function(f"!!({is_waiting})", polling=100)
        page.evaluate("moved = 0")
        while (status := page.locator("output").inner_text()) == "loading":
            page.evaluate("next()")
            page.wait_for_function(f"!!({is_waiting})", polling=100)
        moved, shown = page.evaluate("moved"), np.reshape(page.evaluate(SHOWN), (36, 64, 4))
        server.shutdown()
    assert re.fullmatch(rf"[\d.]+ frames a second at 1280 × 720, on {target}", status)
    assert (moved == 0) == (target != "wasm")
    person, expected = shown[..., 3] > 127, litert_mask(model, picture)
    assert 0.15 < expected.mean() < 0.6 and (person & expected).sum() / (person | expected).sum() > 0.95
    colours = np.asarray(picture.resize((64, 36), Image.Resampling.NEAREST))
    assert np.corrcoef(shown[person, :3].ravel(), colours[person].ravel())[0, 1] > 0.97  # the camera adds contrast
