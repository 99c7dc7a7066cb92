"""Find everyday objects with COCO-SSD (a TF.js graph model)."""

from pathlib import Path

import numpy as np
from PIL import Image

import gpuconv

from .common import arguments, open_model, suppress

SIZE = 300
# The 90 categories of COCO. A dash is a number that the data set does not use.
LABELS = """
    person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant - stop_sign parking_meter
    bench bird cat dog horse sheep cow elephant bear zebra giraffe - backpack umbrella - - handbag tie suitcase frisbee
    skis snowboard sports_ball kite baseball_bat baseball_glove skateboard surfboard tennis_racket bottle - wine_glass
    cup fork knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch
    potted_plant bed - dining_table - - toilet - tv laptop mouse remote keyboard cell_phone microwave oven toaster sink
    refrigerator - book clock vase scissors teddy_bear hair_drier toothbrush
"""


def open_detector(path: Path, outputs: list[str] | None = None) -> gpuconv.Session:
    return open_model(path, shapes={"image_tensor": (1, SIZE, SIZE, 3)}, outputs=outputs)


def feed(picture: Image.Image) -> dict[str, np.ndarray]:
    return {"image_tensor": np.asarray(picture.resize((SIZE, SIZE), Image.Resampling.BILINEAR), np.int32)[None]}


def detect_objects(model: gpuconv.Session, picture: Image.Image) -> list[tuple[str, float, np.ndarray]]:
    """The label, the score and the corners of each object."""
    outputs = model.run(feed(picture))
    scores = outputs["Postprocessor/Slice"][0]
    boxes = outputs["Postprocessor/ExpandDims_1"].reshape(-1, 2, 2)[..., ::-1] * picture.size  # from (y, x)
    kept = suppress(boxes, scores.max(1), 0.5, 0.5)
    return [(LABELS.split()[scores[n].argmax()], float(scores[n].max()), boxes[n]) for n in kept]


if __name__ == "__main__":
    given = arguments(__doc__, "detector")
    with open_detector(given.detector) as detector:
        for label, score, box in detect_objects(detector, given.picture):
            print(f"{label} {score:.2f} at {box.round().tolist()}")
