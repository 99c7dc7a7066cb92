"""Classify a picture by its nearest examples, which lie in a folder for each label.

The embedding is COCO-SSD cut at the end of its MobileNet. The distances and the top k are a second, tiny model.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import gpuconv

from .common import arguments, open_model, read_picture
from .object_detection import feed, open_detector

FEATURES = "FeatureExtractor/MobilenetV2/Conv_1/Relu6"


def embed(model: gpuconv.Session, picture: Image.Image) -> np.ndarray:
    features = model.run(feed(picture))[FEATURES].mean((0, 1, 2))
    return features / np.linalg.norm(features)


def open_search(examples: np.ndarray, k: int = 3) -> gpuconv.Session:
    """A model that holds the examples, and gives the k nearest to a query with their squared distances."""
    nodes = [
        helper.make_node("Sub", ["examples", "query"], ["gaps"]),
        helper.make_node("ReduceSumSquare", ["gaps"], ["all"], axes=[1], keepdims=0),
        helper.make_node("TopK", ["all", "k"], ["distances", "nearest"], largest=0),
    ]
    info = helper.make_tensor_value_info
    inputs = [info("query", TensorProto.FLOAT, examples.shape[1:])]
    outputs = [info("distances", TensorProto.FLOAT, None), info("nearest", TensorProto.INT64, None)]
    count = np.array([min(k, len(examples))], np.int64)
    weights = [numpy_helper.from_array(examples, "examples"), numpy_helper.from_array(count, "k")]
    graph = helper.make_graph(nodes, "search", inputs, outputs, weights)
    return open_model(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))


def classify(search: gpuconv.Session, labels: Sequence[str], embedding: np.ndarray) -> str:
    """The neighbours vote, and the nearest breaks a tie."""
    return Counter(labels[n] for n in search.run({"query": embedding})["nearest"]).most_common(1)[0][0]


if __name__ == "__main__":
    given = arguments(__doc__, "detector", "examples")
    paths = sorted(given.examples.glob("*/*"))
    with open_detector(given.detector, [FEATURES]) as embedder:
        known = np.stack([embed(embedder, read_picture(path)) for path in paths])
        query = embed(embedder, given.picture)
    with open_search(known) as search:
        print(classify(search, [path.parent.name for path in paths], query))
