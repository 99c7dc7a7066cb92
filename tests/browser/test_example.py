import os
from pathlib import Path

import numpy as np
import skimage.data
import skimage.io

from examples.browser import build
from tests import corpus

# The software GPU would take minutes over this model.
WASM_ONLY = """delete Navigator.prototype.gpu;
    const get = OffscreenCanvas.prototype.getContext;
    OffscreenCanvas.prototype.getContext = function (kind) { return kind == "2d" ? get.call(this, kind) : null; };"""


def test_the_example_marks_the_lines_of_a_page(visit, tmp_path):
    """GPUCONV_SCREENSHOT names a file for the picture that the docs show."""
    bundle = build.convert(corpus.model_path("ppocr4-det"))
    own = {name: (build.HERE / name).read_bytes() for name in ("index.html", "main.js")}
    page = visit({**own, **{f"model/{name}": data for name, data in bundle.files().items()}}, before=WASM_ONLY)
    skimage.io.imsave(tmp_path / "page.png", skimage.data.page())
    page.wait_for_function("document.querySelector('output').value == 'choose a picture'")
    page.set_input_files("input", tmp_path / "page.png")
    page.wait_for_function("document.querySelector('output').value == 'ran on wasm'")
    pixels = page.evaluate(
        "Array.from(document.querySelector('canvas').getContext('2d').getImageData(0, 0, 384, 191).data)"
    )
    red, _, blue, _ = np.reshape(pixels, (191, 384, 4)).transpose(2, 0, 1)
    marked = blue - red > 50
    assert marked[55:60, 20:150].mean() > 0.8 and not marked[145:160, 250:].any()  # a line of text, and blank paper
    if path := os.environ.get("GPUCONV_SCREENSHOT"):
        page.locator("body").screenshot(path=Path(path))
