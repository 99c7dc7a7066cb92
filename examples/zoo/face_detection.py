"""Find faces with BlazeFace (face_detection_short_range.tflite)."""

from PIL import Image

import gpuconv

from .common import Detection, Region, arguments, decode, open_model


def detect_faces(model: gpuconv.Session, picture: Image.Image) -> list[Detection]:
    """The key points are the eyes, the nose, the mouth and the ears."""
    region = Region.around(picture)
    outputs = model.run({"input": region.cut(picture, 128) * 2 - 1})
    return decode(outputs["regressors"], outputs["classificators"], region, 128)


if __name__ == "__main__":
    given = arguments(__doc__, "detector")
    with open_model(given.detector) as detector:
        for face in detect_faces(detector, given.picture):
            print(f"face {face.score:.2f} at {face.box.round().tolist()}")
