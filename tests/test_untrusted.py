"""A model's names stay data, its indices stay in range, and `serve` serves the bundle alone."""

import http.client
import json
import re
import subprocess
import sys
from contextlib import suppress
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest

import gpuconv
from gpuconv.cli import main
from gpuconv.target import TARGETS
from tests.confined import ROOT
from tests.graphs import error, normal, parse, reference, run
from tests.importers.onnx.models import Node, floats, ints

# Every way to end a comment, a string or a tag in one of the languages, and then code.
HOSTILE = (
    "\n".join(
        f"{opening}INJECTED();"
        for opening in ["", "\r", "\v\f\x85\u2028\u2029", "*/", ";)", "\"'`${", "</title><script>"]
    )
    + "\x1b[2J[/b]{0}%s/../../é\\"
)
TEXT = """(float[N, 8] x, int64[2] at) => (float[2, 8] y) {
    [first] p = MatMul(x, w) [second] s = Softmax(p) [pick] g = Gather(s, at) y = Neg(g)
}"""


def renamed(name):
    """The model, with each name passed through a function."""
    model = parse(TEXT, w=normal(np.random.default_rng(0), 8, 8))
    graph = model.graph
    for item in (*graph.input, *graph.output, *graph.node, *graph.initializer):
        item.name = name(item.name)
    for node in graph.node:
        node.input[:], node.output[:] = map(name, list(node.input)), map(name, list(node.output))
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name("N")
    return model


def hostile(name):
    return name + HOSTILE


def like_a_keyword(name):
    return {"x": "__proto__", "at": "toString", "y": "constructor", "N": "main", "w": "in0"}.get(name, name)


def converted(name, targets):
    return gpuconv.convert(renamed(name), targets=targets, dims={name("N"): (1, 9)})


def code_of(bundle):
    """All that runs, without lines that are comments in every language's eyes."""
    files = bundle.files()
    code = [data for name, data in files.items() if name.endswith((".wasm", ".js"))]
    for name in (name for name in files if name.endswith((".wgsl", ".glsl"))):
        code.append(re.sub(rb"(?m)^//[ -\[\]-~]*\n", b"", files[name]))
    return code


FEED = {"x": normal(np.random.default_rng(1), 5, 8), "at": np.array([4, 0])}
EXPECTED = reference(renamed(str), FEED)["y"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [hostile, like_a_keyword])
def test_names_change_no_code(name, target):
    bundle, plain = converted(name, [target]), converted(str, [target])
    assert code_of(bundle) == code_of(plain) and len(code_of(plain)) > sum(
        file.endswith(".js") for file in plain.files()
    )
    assert all(re.fullmatch(r"[a-z0-9-]+(\.[a-z]+)+", file) for file in bundle.files())
    assert error(run(bundle, {name(key): array for key, array in FEED.items()})[name("y")], EXPECTED) < 1e-5


NODE = """
import { load } from "./gpuconv.js";
const model = await load(new URL(".", import.meta.url), { targets: ["wasm"] });
const [x, at] = JSON.parse(process.argv[2]);
const given = [{ data: Float32Array.from(x), shape: [5, 8] }, { data: BigInt64Array.from(at, BigInt), shape: [2] }];
const outputs = await model.run(Object.fromEntries(model.inputs.map((input, n) => [input.name, given[n]])));
console.log(JSON.stringify(Object.entries(outputs).map(([name, y]) => [name, [...y.data]])));
await model.dispose();
"""


@pytest.mark.parametrize("name", [hostile, like_a_keyword])
def test_names_are_data_to_the_js_runtime(name, tmp_path):
    converted(name, ["wasm"]).save(tmp_path)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    (tmp_path / "main.js").write_text(NODE)
    feed = json.dumps([array.ravel().tolist() for array in FEED.values()])
    [(output, y)] = json.loads(subprocess.check_output(["node", tmp_path / "main.js", feed]))
    assert output == name("y") and error(np.reshape(y, (2, 8)), EXPECTED) < 1e-5


def test_names_make_no_markup_no_escape_codes_and_no_files(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(folder)
    onnx.save(renamed(hostile), "m.onnx")
    model = ["m.onnx", "--shape", f"{hostile('x')}=rows,8", "--dim", "rows=2..9", "--adapter", "cpu"]
    quick = ["--runs", "3", "--no-roofline"]
    assert main(["convert", *model, "-o", "out", "--dump", "dump", "inspect", "--tensors", "verify"]) == 0
    assert main(["profile", "out", *quick, "--html", "p.html", "--json", "p.json"]) == 0
    assert main(["convert", "m.onnx"]) == 2
    shown = "".join(capsys.readouterr())
    assert "INJECTED" in shown and "\x1b" not in shown
    parser, tags = HTMLParser(), set()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(page := (folder / "p.html").read_text())
    assert "INJECTED" in page and "svg" in tags and "script" not in tags
    assert [path.name for path in tmp_path.rglob("*") if not path.is_relative_to(folder)] == ["a"]
    assert not list(tmp_path.rglob("*é*"))


TABLE = np.arange(36, dtype=np.float32).reshape(4, 9)
PLANE = TABLE.reshape(1, 1, 4, 9)
INDEXED = [
    Node("Gather", 13, TABLE, ints(5, high=4)),
    Node("GatherElements", 13, TABLE, ints(4, 2, high=9), axis=1),
    Node("GatherND", 13, TABLE, ints(3, 2, high=4)),
    Node("ScatterElements", 18, TABLE, ints(1, 9, high=4), floats(1, 9)),
    Node("ScatterND", 18, TABLE, ints(3, 2, high=4), floats(3), reduction="add"),
    Node("OneHot", 11, ints(5, high=4), 4, [0.0, 1.0]),
    Node("ReverseSequence", 10, TABLE, ints(9, low=1, high=4)),
    Node("com.microsoft.RotaryEmbedding", 17, floats(1, 2, 18), ints(1, 2, high=4), TABLE, TABLE),
    *(
        Node("GridSample", 20, PLANE, floats(1, 2, 2, 2), mode=mode, padding_mode=padding)
        for mode, padding in [("linear", "zeros"), ("nearest", "border"), ("nearest", "reflection")]
    ),
    Node("RoiAlign", 16, PLANE, floats(2, 4, low=0, high=3), ints(2, high=1), sampling_ratio=1),
]
WILD = {"i": [2**31 - 1, -(2**31), 2**28, -(2**26), 10, -10], "f": [np.nan, np.inf, -np.inf, 3e38, -3e9, 2e8]}


@pytest.mark.parametrize("target", ["wasm", *(pytest.param(t, marks=pytest.mark.sweep) for t in ("webgpu", "webgl"))])
@pytest.mark.parametrize("node", INDEXED, ids=lambda node: node.label)
def test_wild_indices_reach_nothing(node, target):
    """In WASM, a far access traps, and a near write changes the weights that the next run reads."""
    feed = node.draw()
    with gpuconv.Session(gpuconv.convert(node.model, targets=[target]), bounds_checks=False) as session:
        for name, array in feed.items():
            for value in WILD[array.dtype.kind]:
                with suppress(gpuconv.InputError):
                    session.run(feed | {name: np.full_like(array, value)})
        assert error(session.run(feed)["y0"], reference(node.model, feed)["y0"]) < 1e-5


def test_serve_serves_the_bundle_alone(tmp_path):
    bundle = converted(str, ["wasm"])
    bundle.save(tmp_path / "out")
    for secret in "secret.txt", "out/secret.txt", "out/weights-0123456789abcdef.bin":
        (tmp_path / secret).write_text("secret")
    (tmp_path / "out/gpuconv.js").unlink()
    (tmp_path / "out/gpuconv.js").symlink_to(tmp_path / "secret.txt")
    command = [sys.executable, "-m", "gpuconv", "serve", tmp_path / "out", "--port", "0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)/", server.stdout.readline())[1])

            def ask(path, method="GET"):
                connection = http.client.HTTPConnection("127.0.0.1", port)
                connection.request(method, path)
                with connection.getresponse() as response:
                    return response.status, response.read()

            assert all(ask(f"/{name}?v=1") == (200, data) for name, data in bundle.files().items())
            others = ["/secret.txt", "/../secret.txt", "/%2e%2e/secret.txt", "/..\\secret.txt", "/pyproject.toml"]
            for path in *others, f"/{tmp_path}/secret.txt", "/weights-0123456789abcdef.bin", "/.", "/out/":
                assert ask(path) == (404, b"")
            assert ask("/manifest.json", "PUT")[0] == 501
        finally:
            server.terminate()
