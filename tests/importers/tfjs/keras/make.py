"""Saves the models beside this file, with what Keras computes. It needs TensorFlow, so the tests do not run it.

python make.py tf_keras    # tf_keras 2.19
python make.py keras       # Keras 3.10
"""

import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import h5py
import numpy as np

keras = import_module(sys.argv[1])
L, random = keras.layers, np.random.default_rng(0)
WORDS = np.int32([[3, 1, 0, 0, 0], [0, 2, 4, 0, 5], [1, 2, 3, 4, 5]])


def text():
    words = keras.Input((5,), dtype="int32", name="x")
    embedded = L.Embedding(6, 2, mask_zero=True)(words)
    both = L.Bidirectional(L.LSTM(1, return_sequences=True))(embedded)
    later = L.GRU(2)(L.TimeDistributed(L.Dense(2))(L.Add()([both, embedded])))
    return keras.Model(words, [both, later, L.GlobalAveragePooling1D()(both)]), WORDS


def series():
    model = keras.Sequential([keras.Input((5, 2), name="x"), L.Masking(), L.SimpleRNN(2, return_sequences=True)])
    return model, random.normal(size=(3, 5, 2)).astype(np.float32) * (WORDS > 0)[..., None]


def image():
    x = keras.Input((3, 3, 2), name="x")
    y = L.BatchNormalization()(L.DepthwiseConv2D(2, activation="hard_sigmoid")(x), training=False)
    inner = keras.Sequential([keras.Input((2, 2, 2)), L.LeakyReLU(0.1), L.UpSampling2D(interpolation="bilinear")])
    shared = L.Dense(1, activation="hard_silu")
    return keras.Model(x, [shared(inner(y)), shared(L.Resizing(2, 4)(x))]), random.normal(size=(1, 3, 3, 2))


def save(model, x, stem):
    """As tensorflowjs_converter does: the configuration and the names of the weights come from an HDF5 file."""
    model.set_weights([random.uniform(0.1 if "variance" in w.name else -1, 1, w.shape) for w in model.weights])
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.h5")
        with h5py.File(f"{folder}/model.h5") as file:
            topology = {
                "keras_version": file.attrs["keras_version"],
                "model_config": json.loads(file.attrs["model_config"]),
            }
            groups = file["model_weights"].values()
            weights = {name: np.array(group[name]) for group in groups for name in group.attrs["weight_names"]}
    entries = [{"name": name.removesuffix(":0"), "shape": w.shape, "dtype": "float32"} for name, w in weights.items()]
    manifest = [{"paths": [f"{stem.name}.bin"], "weights": entries}]
    stem.with_suffix(".json").write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    stem.with_suffix(".bin").write_bytes(b"".join(w.tobytes() for w in weights.values()))
    x = x.astype(np.float32) if x.dtype.kind == "f" else x
    results = model(x)
    np.savez(stem, x, *(results if isinstance(results, list) else [results]))


for build in [text, series, image] if sys.argv[1] == "keras" else [text]:
    save(*build(), Path(__file__).with_name(f"{sys.argv[1]}_{build.__name__}"))
