"""Cut out a person (selfie_segmentation.tflite) and find their pose (PoseNet, a TF.js graph model)."""

import numpy as np
from PIL import Image

import gpuconv

from .common import Region, arguments, open_model, sigmoid

PAIRED = ["eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle"]
PARTS = ["nose", *(f"{side} {part}" for part in PAIRED for side in ("left", "right"))]
SIZE, STRIDE = 385, 16


def person_mask(model: gpuconv.Session, picture: Image.Image) -> np.ndarray:
    """Whether each pixel shows a person."""
    small = np.asarray(picture.resize((256, 256), Image.Resampling.BILINEAR), np.float32) / 255
    chances = model.run({"input_1": small[None]})["activation_10"][0, :, :, 0]
    return np.asarray(Image.fromarray(chances).resize(picture.size, Image.Resampling.BILINEAR)) > 0.5


def pose(model: gpuconv.Session, picture: Image.Image) -> dict[str, np.ndarray]:
    """The parts that are in view of one person. Each is the hottest cell of a map, plus that cell's offset."""
    region = Region.around(picture)
    outputs = model.run({"image": region.cut(picture, SIZE) * 2 - 1})
    heat, offsets = outputs["MobilenetV1/heatmap_2/BiasAdd"][0], outputs["MobilenetV1/offset_2/BiasAdd"][0]
    found = {}
    for n, part in enumerate(PARTS):
        row, column = np.unravel_index(heat[..., n].argmax(), heat.shape[:2])
        if sigmoid(heat[row, column, n]) > 0.5:
            point = np.array([column, row]) * STRIDE + offsets[row, column, [len(PARTS) + n, n]]
            found[part] = region.to_picture(point / SIZE)
    return found


if __name__ == "__main__":
    given = arguments(__doc__, "segmenter", "posenet")
    with open_model(given.segmenter) as segmenter, open_model(given.posenet) as posenet:
        print(f"a person covers {person_mask(segmenter, given.picture).mean():.0%} of the picture")
        for part, point in pose(posenet, given.picture).items():
            print(f"{part} at {point.round().tolist()}")
