"""What the examples share: opening models, cutting regions out of pictures, and decoding detectors."""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import gpuconv


def arguments(description: str | None, *models: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name in models:
        parser.add_argument(name, type=Path)
    parser.add_argument("picture", type=read_picture)
    return parser.parse_args()


def read_picture(path: str | Path) -> Image.Image:
    return Image.open(path).convert("RGB")


def open_model(model: Any, **options: Any) -> gpuconv.Session:
    return gpuconv.Session(gpuconv.convert(model, **options))


def sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


@dataclass(frozen=True)
class Region:
    """A square in a picture, turned clockwise by an angle in radians. Points are (x, y)."""

    centre: np.ndarray
    side: float
    angle: float = 0.0

    @staticmethod
    def around(picture: Image.Image) -> "Region":
        return Region(np.array(picture.size) / 2, max(picture.size))

    def to_picture(self, points: np.ndarray) -> np.ndarray:
        """From coordinates that run from 0 to 1 across the region."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return self.centre + (points - 0.5) * self.side @ np.array([[cos, sin], [-sin, cos]])

    def cut(self, picture: Image.Image, size: int) -> np.ndarray:
        """The region as [1, size, size, 3], from 0 to 1. It is black outside the picture."""
        fine = max(size, round(self.side))  # turning does not filter, so shrink afterwards
        origin, right, below = self.to_picture(np.array([[0, 0], [1 / fine, 0], [0, 1 / fine]]))
        matrix = np.column_stack([right - origin, below - origin, origin]).ravel().tolist()
        turned = picture.transform((fine, fine), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        return np.asarray(turned.resize((size, size), Image.Resampling.BILINEAR), np.float32)[None] / 255


@dataclass(frozen=True)
class Detection:
    score: float
    box: np.ndarray  # the top left and bottom right corners, in pixels
    points: np.ndarray


def suppress(boxes: np.ndarray, scores: np.ndarray, least_score: float, most_overlap: float) -> list[int]:
    """The best boxes [N, 2, 2] that do not overlap much."""
    areas = np.prod(boxes[:, 1] - boxes[:, 0], axis=1)
    kept: list[int] = []
    for n in sorted(np.flatnonzero(scores >= least_score), key=lambda n: -scores[n]):
        sides = np.minimum(boxes[kept, 1], boxes[n, 1]) - np.maximum(boxes[kept, 0], boxes[n, 0])
        shared = np.prod(sides.clip(0), axis=1)
        if np.all(shared <= most_overlap * (areas[kept] + areas[n] - shared)):
            kept.append(int(n))
    return kept


def decode(offsets: np.ndarray, logits: np.ndarray, region: Region, size: int) -> list[Detection]:
    """Read a MediaPipe detector, which has 2 anchors in each cell of 8 pixels and 6 in each cell of 16.

    Each anchor gives pairs of numbers, in pixels: the box's centre, its size, and then key points.
    """
    grids = [(size // 8, 2), (size // 16, 6)]
    anchors = np.array([((x + 0.5) / n, (y + 0.5) / n) for n, each in grids for y, x, _ in np.ndindex(n, n, each)])
    pairs, scores = offsets.reshape(len(anchors), -1, 2) / size, sigmoid(logits.ravel())
    corners = pairs[:, :1] + pairs[:, 1:2] * [[-0.5], [0.5]]
    boxes, points = (region.to_picture(part + anchors[:, None]) for part in (corners, pairs[:, 2:]))
    return [Detection(float(scores[n]), boxes[n], points[n]) for n in suppress(boxes, scores, 0.5, 0.3)]
