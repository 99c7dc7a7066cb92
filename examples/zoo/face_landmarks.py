"""Fit a mesh of 468 points to each face (face_detection_short_range.tflite, then face_landmark.tflite)."""

import math

import numpy as np
from PIL import Image

import gpuconv

from .common import Detection, Region, arguments, open_model, sigmoid
from .face_detection import detect_faces

NAMED = {"nose": 1, "right eye": 33, "left eye": 263, "mouth": 13, "chin": 152}


def face_mesh(model: gpuconv.Session, picture: Image.Image, face: Detection) -> tuple[float, np.ndarray]:
    """How sure the model is that it sees a face, and the points in the picture."""
    across, down = face.points[1] - face.points[0]  # the model wants the eyes level
    region = Region(face.box.mean(0), 1.5 * np.ptp(face.box, axis=0).max(), math.atan2(down, across))
    outputs = model.run({"input_1": region.cut(picture, 192)})
    return sigmoid(outputs["conv2d_31"]).item(), region.to_picture(outputs["conv2d_21"].reshape(-1, 3)[:, :2] / 192)


if __name__ == "__main__":
    given = arguments(__doc__, "detector", "mesh")
    with open_model(given.detector) as detector, open_model(given.mesh) as mesh:
        for face in detect_faces(detector, given.picture):
            score, points = face_mesh(mesh, given.picture, face)
            print(f"face {score:.2f}:", {name: points[n].round().tolist() for name, n in NAMED.items()})
