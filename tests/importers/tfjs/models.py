"""Writes small TF.js graph models."""

import base64
import json
from dataclasses import dataclass

from tests.importers.tflite.checks import as_array

_TYPES = {"float32": "DT_FLOAT", "int32": "DT_INT32", "bool": "DT_BOOL"}
FLOAT, INT, BOOL = ({"type": name} for name in _TYPES.values())


@dataclass
class Fed:
    """Data that is an input of the model. Bare data is a constant, and a string names a node."""

    data: object


def shape(*sizes):
    return {"shape": {"dim": [{"size": str(size)} for size in sizes]}}


def _attribute(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        items = [next(iter(_attribute(item).items())) for item in value]
        return {"list": {kind: [item for _, item in items] for kind, _ in items}}
    if isinstance(value, str):
        return {"s": base64.b64encode(value.encode()).decode()}
    return {"b": value} if isinstance(value, bool) else {"i": str(value)} if isinstance(value, int) else {"f": value}


class Model:
    def __init__(self):
        self.nodes, self.functions, self.outputs, self.feeds = [], [], [], {}
        self.weights = []  # (entry of the manifest, bytes)
        self._count = 0

    def node(self, operator, *inputs, name=None, **attributes):
        sources = list(map(self.add, inputs))
        self._count += 1
        name = name or f"{operator.strip('_')}_{self._count}"
        attributes = {key: _attribute(value) for key, value in attributes.items()}
        self.nodes.append({"name": name, "op": operator, "input": sources, "attr": attributes})
        return name

    def add(self, given):
        if isinstance(given, str):
            return given
        if not isinstance(given, Fed):
            return self.constant(as_array(given))
        data = as_array(given.data)
        name = self.node("Placeholder", dtype={"type": _TYPES[data.dtype.name]}, shape=shape(*data.shape))
        self.feeds[name] = data
        return name

    def constant(self, data, *controls, **entry):
        name = self.node("Const", *controls)
        self.weights.append(({"name": name, "shape": data.shape, "dtype": data.dtype.name, **entry}, data.tobytes()))
        return name

    def function(self, name, parameters, build):
        """`build` adds the body's nodes and returns its results."""
        outer, self.nodes = self.nodes, []
        results = {f"result_{n}": result for n, result in enumerate(build())}
        inputs, outputs = ([{"name": each, "type": "DT_FLOAT"} for each in side] for side in (parameters, results))
        signature = {"name": name, "inputArg": inputs, "outputArg": outputs}
        self.functions.append({"signature": signature, "nodeDef": self.nodes, "ret": results})
        self.nodes = outer
        return {"func": {"name": name}}

    def save(self, folder, shard_size=1 << 22):
        folder.mkdir(exist_ok=True)
        data = b"".join(content for _, content in self.weights)
        starts = range(0, len(data), shard_size)
        shards = {f"shard{n + 1}.bin": data[start : start + shard_size] for n, start in enumerate(starts)}
        for name, content in shards.items():
            (folder / name).write_bytes(content)
        model = {
            "modelTopology": {"node": self.nodes, "library": {"function": self.functions}, "versions": {}},
            "signature": {"outputs": {f"key_{n}": {"name": name} for n, name in enumerate(self.outputs)}},
            "weightsManifest": [{"paths": list(shards), "weights": [entry for entry, _ in self.weights]}],
        }
        (folder / "model.json").write_text(json.dumps(model))
        return folder / "model.json"

    def job(self, folder):
        return {"model": self.save(folder), "inputs": self.feeds, "outputs": self.outputs}


def single(operator, inputs, attributes=None, outputs=1):
    model = Model()
    name = model.node(operator, *inputs, **(attributes or {}))
    model.outputs = [f"{name}:{n}" for n in range(outputs)]
    return model
