"""Find the 21 joints of each hand (palm_detection_full.tflite, then hand_landmark_full.tflite)."""

import math

import numpy as np
from PIL import Image

import gpuconv

from .common import Detection, Region, arguments, decode, open_model

NAMED = {"wrist": 0, "thumb": 4, "index": 8, "middle": 12, "ring": 16, "little": 20}


def detect_palms(model: gpuconv.Session, picture: Image.Image) -> list[Detection]:
    region = Region.around(picture)
    outputs = model.run({"input_1": region.cut(picture, 192)})
    return decode(outputs["Identity"], outputs["Identity_1"], region, 192)


def hand_joints(model: gpuconv.Session, picture: Image.Image, palm: Detection) -> tuple[float, np.ndarray]:
    """How sure the model is that it sees a hand, and the joints in the picture."""
    # The model wants the fingers upward and in view, so turn and grow the palm's box along wrist to middle finger.
    up, side = palm.points[2] - palm.points[0], np.ptp(palm.box, axis=0).max()
    region = Region(palm.box.mean(0) + up / np.linalg.norm(up) * side / 2, 2.6 * side, math.atan2(up[0], -up[1]))
    outputs = model.run({"input_1": region.cut(picture, 224)})
    return outputs["Identity_1"].item(), region.to_picture(outputs["Identity"].reshape(-1, 3)[:, :2] / 224)


if __name__ == "__main__":
    given = arguments(__doc__, "detector", "landmarks")
    with open_model(given.detector) as detector, open_model(given.landmarks) as landmarks:
        for palm in detect_palms(detector, given.picture):
            score, joints = hand_joints(landmarks, given.picture, palm)
            print(f"hand {score:.2f}:", {name: joints[n].round().tolist() for name, n in NAMED.items()})
