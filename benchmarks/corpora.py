"""Text and photographs that need no download, in sets that share nothing."""

import gzip
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import skimage
from PIL import Image

CALIBRATION_PHOTOS = ["astronaut.png", "brick.png", "camera.png", "grass.png", "ihc.png", "rocket.jpg", "retina.jpg"]
TEST_PHOTOS = ["chelsea.png", "coffee.png", "coins.png", "gravel.png", "hubble_deep_field.jpg", "motorcycle_left.png"]
PHOTOS = Path(skimage.__file__).parent / "data"


def _prose(text: str) -> list[str]:
    paragraphs = (" ".join(part.split()) for part in re.split(r"\n\s*\n", text))
    return [p for p in paragraphs if len(p) > 120 and p.endswith(".") and len(re.findall("[a-z ]", p)) > 0.88 * len(p)]


def texts() -> dict[str, list[str]]:
    """Paragraphs. The first two sets are the READMEs of different Debian packages, and the others of other kinds."""
    found: dict[str, str] = {}
    for number, folder in enumerate(sorted(Path("/usr/share/doc").iterdir())):
        for path in sorted(path for path in folder.glob("README*") if path.is_file()):
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            for paragraph in _prose(data.decode(errors="replace"))[:6]:
                found.setdefault(paragraph, "Debian's READMEs" if number % 2 else "calibration")
    sets = {name: [p for p, own in found.items() if own == name] for name in ("calibration", "Debian's READMEs")}
    licences = (Path("/usr/share/common-licenses", name).read_text() for name in ("GPL-3", "MPL-2.0"))
    sets["licences"] = [paragraph for text in licences for paragraph in _prose(text)]
    sets["Python's reference"] = list(dict.fromkeys(p for text in topics.values() for p in _prose(text)))[::4]
    return sets


def crops(count: int) -> list[np.ndarray]:
    """Squares of the test photographs, of 30 to 100% of the shorter side."""
    random, photos = np.random.default_rng(1), [np.asarray(Image.open(PHOTOS / n).convert("RGB")) for n in TEST_PHOTOS]
    found = []
    for number in range(count):
        photo = photos[number % len(photos)]
        side = int(min(photo.shape[:2]) * random.uniform(0.3, 1))
        top, left = (random.integers(size - side + 1) for size in photo.shape[:2])
        found.append(photo[top : top + side, left : left + side])
    return found
