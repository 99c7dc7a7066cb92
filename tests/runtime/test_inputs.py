"""Python's runtime and JavaScript's replay one table of inputs and refusals."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gpuconv
from tests.graphs import parse

CASES = json.loads(Path(__file__).with_name("inputs.json").read_bytes())["cases"]
# Each type's name in ONNX's text, and the type in which the model shows what it was given.
SHOWN = {"float32": ("float", 1), "float64": ("double", 1), "float16": ("float16", 1), "bfloat16": ("bfloat16", 1)}
SHOWN |= {name: (name, 6) for name in ("bool", "int8", "uint8", "int16", "uint16", "int32", "int64")}
SHOWN |= {name: (name, 12) for name in ("uint32", "uint64")}
VALID = {name: ["float32" if "float" in name else name, [0]] for name in SHOWN}
VALID |= {"left": ["float32", [0] * 4, [2, 2]], "right": ["float32", [0] * 2]}
FEEDS = [{name: given for name, given in (VALID | case["give"]).items() if given} for case in CASES]
PLAY = """import { load } from "./gpuconv.js";
const model = await load();
const tensor = ([type, values, shape = [values.length]]) => {
    const name = type.replace("bool", "uint8").replace(/^./, (first) => first.toUpperCase());
    const big = type.endsWith("int64");
    return { shape, data: globalThis[`${big ? "Big" : ""}${name}Array`].from(values, big ? BigInt : Number) };
};
const map = (object, f) => Object.fromEntries(Object.entries(object).map(([name, value]) => [name, f(value)]));
const play = (feed) => model.run(map(feed, tensor)).then((y) => map(y, (t) => Array.from(t.data, String)), String);
console.log(JSON.stringify(await Promise.all(FEEDS.map(play))));"""


@pytest.fixture(scope="module")
def bundle():
    inputs = ", ".join(f'{kind}[n_{name}] "{name}"' for name, (kind, _) in SHOWN.items())
    kinds = {1: "float", 6: "int32", 12: "uint32"}
    outputs = ", ".join(f"{kinds[to]}[n_{name}] y_{name}" for name, (_, to) in SHOWN.items())
    casts = " ".join(f'y_{name} = Cast <to = {to}> ("{name}")' for name, (_, to) in SHOWN.items())
    model = parse(
        f"""({inputs}, float[rows, 2] left, float[rows] right) => ({outputs}, float[2] both) {{
            {casts} both = MatMul(right, left)
        }}"""
    )
    return gpuconv.convert(model, targets=["wasm"], dims={"rows": (2, 6, 2)} | {f"n_{name}": (0, 8) for name in SHOWN})


def in_python(bundle, _):
    def array(kind, values, shape=None):
        return (
            np.array(values, kind.replace("bool", "uint8")).view(kind).reshape(len(values) if shape is None else shape)
        )

    with gpuconv.Session(bundle) as session:
        for feed in FEEDS:
            try:
                yield session.run({name: array(*given) for name, given in feed.items()})
            except gpuconv.InputError as error:
                yield str(error)


def in_javascript(bundle, folder):
    bundle.save(folder)
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "play.js").write_text(PLAY.replace("FEEDS", json.dumps(FEEDS)))
    return json.loads(subprocess.run(["node", folder / "play.js"], check=True, capture_output=True).stdout)


@pytest.mark.parametrize("play", [in_python, in_javascript])
def test_inputs_are_taken_or_refused_as_the_table_says(play, bundle, tmp_path):
    def agrees(case, result):
        if "refuse" in case or isinstance(result, str):
            return "refuse" in case and isinstance(result, str) and re.search(case["refuse"], result)
        [name] = case["give"]
        kind = np.float32 if "float" in name else np.int64
        return np.array_equal(np.array(result[f"y_{name}"]).astype(kind), np.array(case["get"]).astype(kind), True)

    results = zip(CASES, play(bundle, tmp_path), strict=True)
    assert [(case, result) for case, result in results if not agrees(case, result)] == []
