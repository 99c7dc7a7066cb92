"""Times a 720p camera frame through a segmenter to a canvas, in Chromium: on the GPU, and by way of JavaScript.

Usage: python -m benchmarks.camera [--bundle DIR] [--picture FILE.jpg] [--frames N] [--target T]...
The default bundle is that of examples/camera, and the default picture an astronaut. It needs no Playwright.
"""

import argparse
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import gpuconv
from gpuconv.runtime.browser.chromium import Chromium
from gpuconv.runtime.browser.visitor import Visitor

MOST_DIFFERENCE = 2  # on average, of 255. Browsers convert a video's colours differently for a canvas and a texture


def default_bundle() -> gpuconv.Bundle:
    from examples.camera.build import convert
    from tests import corpus

    return convert(corpus.model_path("tflite-selfie"))


def write_astronaut(path: Path) -> None:
    import skimage.data
    from PIL import Image

    Image.fromarray(skimage.data.astronaut()[:288]).resize((1280, 720)).save(path, "JPEG", quality=95)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", help="one picture in, and one mask out")
    parser.add_argument("--picture", help="what the camera shows, at 1280 × 720")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--target", action="append")
    given = parser.parse_args()
    bundle = gpuconv.load(given.bundle) if given.bundle else default_bundle()
    files = {f"model/{name}": data for name, data in bundle.files().items()}
    files["camera.js"] = Path(__file__).with_suffix(".js").read_bytes()
    has_gpu = any(adapter.target == "webgpu" and adapter.kind != "software" for adapter in gpuconv.adapters())
    with tempfile.TemporaryDirectory() as folder:
        film = Path(folder, "camera.mjpeg")
        shutil.copy(given.picture, film) if given.picture else write_astronaut(film)
        fake = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        with closing(Chromium(has_gpu, [*fake, f"--use-file-for-fake-video-capture={film}"], files)) as browser:
            for adapter in Visitor(browser.link, "chromium").offering(given.target or ["webgpu", "webgl"]):
                found = browser.link.call("measure", adapter.target, given.frames, module="camera.js")
                direct, copied = found["direct"], found["copied"]
                print(
                    f"{adapter}, {found['size']}: {direct['ms']:.2f} ms a frame with {direct['moves']} moves of pixels "
                    f"through JavaScript, and {copied['ms']:.2f} ms with {copied['moves']}. "
                    f"The mask covers {found['cover']:.0%}, and the two differ by {found['difference']:.2f} of 255."
                )
                assert 0.01 < found["cover"] < 0.99 and found["difference"] < MOST_DIFFERENCE, "the masks are wrong"
                assert adapter.target == "wasm" or not direct["moves"], "pixels passed through JavaScript"


if __name__ == "__main__":
    main()
