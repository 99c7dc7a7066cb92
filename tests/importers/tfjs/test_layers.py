"""Layers models that TF.js builds and saves give what it predicts."""

import json
from pathlib import Path

import numpy as np
import pytest
import skimage.transform

import gpuconv
from gpuconv.errors import ModelError, UnsupportedError
from tests.importers.tfjs.runtime import run_jobs
from tests.importers.tflite.checks import ENGINES, Data, assert_all_close, run

data = Data()
ROWS, SERIES, IMAGE, VOLUME = (
    {"x": data.floats(*shape)} for shape in [(3, 5), (2, 4, 3), (2, 6, 7, 3), (1, 4, 5, 4, 2)]
)
PAIR = {"x": data.floats(2, 4, 3), "y": data.floats(2, 4, 3)}
ACTIVATIONS = "elu gelu gelu_new hardSigmoid linear logSoftmax mish relu relu6 selu sigmoid softmax softplus softsign"
FIRST = "dataFormat: 'channelsFirst'"

LAYERS = [
    *((ROWS, f"activation({{activation: '{name}'}})") for name in [*ACTIVATIONS.split(), "swish", "tanh"]),
    (ROWS, "dense({units: 4, activation: 'relu'})"),
    (SERIES, "dense({units: 4, useBias: false})"),
    *((ROWS, f"{name}({{rate: 0.5}})") for name in ["dropout", "alphaDropout", "gaussianDropout"]),
    (SERIES, "spatialDropout1d({rate: 0.5})"),
    (ROWS, "gaussianNoise({stddev: 1})"),
    (ROWS, "reLU({maxValue: 1.2})"),
    (ROWS, "leakyReLU({alpha: 0.1})"),
    (ROWS, "elu()"),
    (ROWS, "thresholdedReLU({theta: 0.7})"),
    (ROWS, "softmax()"),
    (ROWS, "rescaling({scale: 0.5, offset: -1})"),
    (ROWS, "repeatVector({n: 3})"),
    (IMAGE, "prelu({sharedAxes: [1, 2]})"),
    (IMAGE, "batchNormalization()"),
    (SERIES, "batchNormalization({center: false, scale: false, epsilon: 0.1})"),
    (SERIES, "layerNormalization()"),
    (IMAGE, "layerNormalization({axis: [1, 3]})"),
    (IMAGE, "flatten()"),
    (IMAGE, f"flatten({{{FIRST}}})"),
    (IMAGE, "reshape({targetShape: [-1, 9]})"),
    (IMAGE, "permute({dims: [3, 1, 2]})"),
    ({"x": data.ints(2, 4, low=0, high=9)}, "embedding({inputDim: 9, outputDim: 3})"),
    (SERIES, "conv1d({filters: 4, kernelSize: 2, dilationRate: 2, padding: 'same'})"),
    (IMAGE, "conv2d({filters: 4, kernelSize: [3, 2], strides: [2, 3], padding: 'same', activation: 'tanh'})"),
    (IMAGE, f"conv2d({{filters: 4, kernelSize: 2, {FIRST}}})"),
    (VOLUME, "conv3d({filters: 3, kernelSize: 2, strides: [1, 2, 1]})"),
    (IMAGE, "depthwiseConv2d({kernelSize: 3, depthMultiplier: 2, padding: 'same'})"),
    (IMAGE, "separableConv2d({filters: 4, kernelSize: 3, depthMultiplier: 2, strides: 2})"),
    *(
        (IMAGE, f"conv2dTranspose({{filters: 2, kernelSize: 3, strides: 2, padding: '{p}'}})")
        for p in ["same", "valid"]
    ),
    (VOLUME, "conv3dTranspose({filters: 2, kernelSize: 2, strides: 2, padding: 'same'})"),
    *(
        (inputs, f"{kind}Pooling{rank}d({{poolSize: 3, strides: 2, padding: 'same'}})")
        for kind in ["max", "average"]
        for rank, inputs in enumerate([SERIES, IMAGE, VOLUME], 1)
    ),
    *(
        (inputs, f"global{kind}Pooling{rank}d({{}})")
        for kind in ["Max", "Average"]
        for rank, inputs in enumerate([SERIES, IMAGE], 1)
    ),
    (IMAGE, f"globalAveragePooling2d({{{FIRST}}})"),
    (IMAGE, "zeroPadding2d({padding: [[1, 0], [2, 3]]})"),
    (IMAGE, "cropping2D({cropping: [[1, 0], [2, 3]]})"),
    *((IMAGE, f"upSampling2d({{size: [2, 3], interpolation: '{name}'}})") for name in ["nearest", "bilinear"]),
    (SERIES, "simpleRNN({units: 4, returnSequences: true, goBackwards: true})"),
    (SERIES, "gru({units: 4})"),
    (SERIES, "lstm({units: 4, recurrentActivation: 'sigmoid', returnSequences: true, returnState: true})"),
    (SERIES, "bidirectional({layer: L.lstm({units: 2, returnSequences: true})})"),
    (SERIES, "bidirectional({layer: L.gru({units: 2}), mergeMode: 'ave'})"),
    (SERIES, "timeDistributed({layer: L.dense({units: 2})})"),
]
WORDS = {"x": np.int32([[3, 1, 0, 0, 0], [0, 2, 4, 0, 5], [1, 2, 3, 4, 5]])}
EMBEDDED = "L.embedding({inputDim: 6, outputDim: 3, maskZero: true}).apply(x)"
INNER = "tf.sequential({layers: [L.dense({units: 5, inputShape: [5]}), L.reLU()]})"
MODELS = {f"{text.split('(')[0]}-{n}": (inputs, f"L.{text}.apply(x)") for n, (inputs, text) in enumerate(LAYERS)}
MODELS |= {
    **{name: (PAIR, f"L.{name}().apply([x, y])") for name in ["add", "multiply", "average", "maximum", "minimum"]},
    "concatenate": (PAIR, "L.concatenate({axis: 1}).apply([x, y])"),
    "dot": (PAIR, "L.dot({axes: [1, 1], normalize: true}).apply([x, y])"),
    "dot of rows": (ROWS, "L.dot({axes: -1}).apply([x, L.reLU().apply(x)])"),
    "sequential": (ROWS, "tf.sequential({layers: [L.dense({name: 'x', units: 4, inputShape: [5]}), L.softmax()]})"),
    "shared layer": (ROWS, "(d => [d.apply(x), d.apply(L.reLU().apply(x))])(L.dense({units: 5}))"),
    "nested sequential": (ROWS, f"(m => m.apply(m.apply(x)))({INNER})"),
    "sequential in sequential": (ROWS, f"tf.sequential({{layers: [{INNER}, L.dense({{units: 2}})]}})"),
    "nested functional": (
        ROWS,
        "(i => L.add().apply(tf.model({inputs: i, outputs: [L.dense({units: 5}).apply(i), L.reLU().apply(i)]})"
        ".apply(x)))(tf.input({shape: [5]}))",
    ),
    **{
        f"masked {n}": (WORDS, f"L.{text}.apply(L.dropout({{rate: 0.5}}).apply({EMBEDDED}))")
        for n, text in enumerate(
            [
                "lstm({units: 2, returnSequences: true, returnState: true})",
                "gru({units: 2, goBackwards: true})",
                "bidirectional({layer: L.simpleRNN({units: 2, returnSequences: true})})",
                "globalAveragePooling1d({})",
            ]
        )
    },
    "masked twice": (
        WORDS,
        f"L.gru({{units: 2}}).apply(L.lstm({{units: 3, returnSequences: true}}).apply({EMBEDDED}))",
    ),
    "masked and shortened": (
        WORDS,
        f"L.gru({{units: 2}}).apply(L.conv1d({{filters: 2, kernelSize: 2}}).apply({EMBEDDED}))",
    ),
    "masking": (
        {"x": np.where(WORDS["x"][..., None] > 0, data.floats(3, 5, 2), np.float32(7)), "h": data.floats(3, 2)},
        "L.gru({units: 2, returnSequences: true}).apply(L.masking({maskValue: 7}).apply(x), {initialState: h})",
    ),
    "initial state": (
        {"x": SERIES["x"], "h": data.floats(2, 4)},
        "L.gru({units: 4}).apply(x, {initialState: h})",
    ),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    jobs = {name: {"build": text, "save": folder / name, "inputs": inputs} for name, (inputs, text) in MODELS.items()}
    return folder, run_jobs(jobs)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", MODELS)
def test_model(name, engine, saved):
    folder, results = saved
    expected, inputs = results[name], MODELS[name][0]
    model = json.loads((folder / name / "model.json").read_text())["modelTopology"]
    if model["class_name"] == "Sequential":
        inputs = {model["config"]["layers"][0]["config"]["name"] + "_input": inputs["x"]}
    assert_all_close(run(folder / name, inputs, engine), expected)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["tf_keras_text", "keras_text", "keras_series", "keras_image"])
def test_a_model_from_python_gives_what_keras_gives(name, engine):
    """TF.js cannot load those of Keras 3, and treats masks in its own way."""
    path = Path(__file__).parent / "keras" / f"{name}.json"
    with np.load(path.with_suffix(".npz")) as saved:
        x, *expected = saved.values()
    assert_all_close(run(path, {"x": x}, engine), expected)


def keras(folder, kind, config, shape, **weights):
    """One layer as Keras saves it, for options that TF.js lacks or gets wrong."""
    layer = {"class_name": kind, "config": {"name": "only", "batch_input_shape": shape, "dtype": "float32", **config}}
    entries = [{"name": f"only/cell/{name}", "shape": w.shape, "dtype": "float32"} for name, w in weights.items()]
    model = {
        "modelTopology": {"model_config": {"class_name": "Sequential", "config": {"layers": [layer]}}},
        "weightsManifest": [{"paths": ["weights.bin"], "weights": entries}],
    }
    (folder / "weights.bin").write_bytes(b"".join(w.tobytes() for w in weights.values()))
    (folder / "model.json").write_text(json.dumps(model))
    return folder


def test_a_gru_that_resets_after_its_product(tmp_path):
    x, kernel, again, bias = SERIES["x"], data.floats(3, 6), data.floats(2, 6), data.floats(2, 6)
    state = np.zeros((2, 2))
    for step in x.transpose(1, 0, 2):
        outer, inner = step @ kernel + bias[0], state @ again + bias[1]
        update, reset = np.split(1 / (1 + np.exp(-(outer + inner)[:, :4])), 2, axis=1)
        state = update * state + (1 - update) * np.tanh(outer[:, 4:] + reset * inner[:, 4:])
    config = {"units": 2, "reset_after": True, "recurrent_activation": "sigmoid"}
    path = keras(tmp_path, "GRU", config, [None, 4, 3], kernel=kernel, recurrent_kernel=again, bias=bias)
    assert_all_close(run(path, {"only_input": x}), [state.astype(np.float32)])


def test_batch_norm_along_an_inner_axis(tmp_path):
    x, mean, variance = SERIES["x"], data.floats(4), data.positive(4)
    config = {"axis": [1], "center": False, "scale": False, "epsilon": 0.1}
    path = keras(tmp_path, "BatchNormalization", config, [None, 4, 3], moving_mean=mean, moving_variance=variance)
    assert_all_close(run(path, {"only_input": x}), [(x - mean[:, None]) / np.sqrt(variance[:, None] + 0.1)])


def test_resizing_uses_half_pixel_centres(tmp_path):
    path = keras(tmp_path, "Resizing", {"height": 9, "width": 4, "interpolation": "bilinear"}, [None, 6, 7, 3])
    expected = skimage.transform.resize(IMAGE["x"], (2, 9, 4, 3), order=1, mode="edge", anti_aliasing=False)
    assert_all_close(run(path, {"only_input": IMAGE["x"]}), [expected])


def test_a_causal_convolution(tmp_path):
    x, kernel = SERIES["x"], data.floats(2, 3, 4)
    config = {"filters": 4, "kernel_size": [2], "dilation_rate": [2], "padding": "causal", "use_bias": False}
    expected = np.pad(x, [(0, 0), (2, 0), (0, 0)])[:, :4].astype(float) @ kernel[0] + x @ kernel[1]
    path = keras(tmp_path, "Conv1D", config, [None, 4, 3], kernel=kernel)
    assert_all_close(run(path, {"only_input": x}), [expected.astype(np.float32)])


@pytest.mark.parametrize(
    ("kind", "config", "error", "message"),
    [
        ("Lambda", {}, UnsupportedError, r"Lambda \(1 node\): only"),
        ("TimeDistributed", {"layer": {"class_name": "Mystery", "config": {}}}, UnsupportedError, "Mystery"),
        ("ReLU", {"twist": 1}, UnsupportedError, "attribute 'twist'"),
        ("Activation", {"activation": "wobble"}, UnsupportedError, "'wobble'"),
        ("LSTM", {"units": 2, "stateful": True}, UnsupportedError, "no state is kept"),
        ("Dense", {"units": 2}, ModelError, "'bias' is not in the weightsManifest"),
        ("Dense", {"units": 5}, ModelError, r"'kernel' has the shape \[3, 2\]"),
    ],
)
def test_refusal(kind, config, error, message, tmp_path):
    with pytest.raises(error, match=message):
        gpuconv.convert(keras(tmp_path, kind, config, [1, 4, 3], kernel=data.floats(3, 2)))
