"""The npm package, installed from its tarball away from the checkout, and a model's own types."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gpuconv
from tests.graphs import error, parse
from tests.sources.checkpoints import WORDS, greedy, llama, plain_embedder, save_pooling
from tests.test_packaging import PIP, copy_source, make_environment

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / "node_modules"
QUESTION = [{"role": "user", "content": "Why is the sky blue?"}]
EMBED = """import { loadText } from "gpuconv/text";
export const embed = async (url) => [...(await (await loadText(url)).embed(["a b"]))[0]];"""
PAGE = """import { embed } from "./embed.js";
const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
const message = new Promise((onmessage, onerror) => Object.assign(worker, { onmessage, onerror }));
globalThis.results = Promise.all([embed("/model/"), message.then(({ data }) => data)]);"""
WEBPACK = """require(process.argv[1])({ mode: "production", entry: "./main.js" }, (error, stats) => {
    if (error || stats.hasErrors() || stats.hasWarnings()) throw error ?? stats.toString();
});"""


def call(*command, folder):
    done = subprocess.run([shutil.which(command[0]), *command[1:]], cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """Its folder, and the embedding that it should compute."""
    folder = tmp_path_factory.mktemp("app")
    tarball = call("npm", "pack", "--silent", "--pack-destination", folder, folder=ROOT).strip()
    files = {"package.json": '{"type": "module"}', "embed.js": EMBED, "main.js": PAGE}
    files["worker.js"] = 'import { embed } from "./embed.js"; embed("/model/").then(postMessage);'
    for name, text in files.items():
        (folder / name).write_text(text)
    call("npm", "install", "--offline", "--no-audit", "--no-fund", f"./{tarball}", folder=folder)
    table = plain_embedder(folder / "repo")
    save_pooling(folder / "repo", pooling_mode="mean")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUCONV_CACHE", str(folder / "cache"))
        gpuconv.convert(folder / "repo", targets=["wasm"]).save(folder / "public/model")
    return folder, table[[WORDS.index(word) for word in ("[CLS]", "a", "b", "[SEP]")]].mean(0)


def test_it_holds_the_files_that_bundles_carry_and_needs_nothing(app):
    installed = app[0] / "node_modules"
    assert [path.name for path in installed.glob("[!.]*")] == ["gpuconv"]
    assert json.loads((installed / "gpuconv/package.json").read_bytes())["version"] == gpuconv.__version__
    shipped, built = (
        {path.name: path.read_bytes() for path in (home / "gpuconv/runtime/js").glob("gpuconv*")}
        for home in (installed / "gpuconv", ROOT)
    )
    assert shipped == built


@pytest.mark.parametrize("runs", sorted(ROOT.glob("tests/formats/*/runs.json")), ids=lambda path: path.parent.name)
def test_node_runs_text_and_a_released_bundle(app, runs):
    run = json.loads(runs.read_bytes())[0]
    script = f"""import {{ load }} from "gpuconv"; import {{ embed }} from "./embed.js";
        const model = await load({json.dumps(str(runs.with_name("bundle")))});
        const inputs = {json.dumps(run["inputs"])}, arrays = {{ float32: Float32Array, bool: Uint8Array }};
        for (const {{ name, dtype }} of model.inputs) {{
            if (inputs[name]) inputs[name].data = (arrays[dtype] ?? Int32Array).from(inputs[name].data);
        }}
        const outputs = Object.entries(await model.run(inputs)).map(([name, y]) => [name, Array.from(y.data, Number)]);
        console.log(JSON.stringify([await embed("public/model"), Object.fromEntries(outputs)]));"""
    vector, outputs = json.loads(call("node", "--input-type=module", "--eval", script, folder=app[0]))
    assert error(np.array(vector), app[1]) < 1e-6 and outputs.keys() == run["outputs"].keys()
    for name, expected in run["outputs"].items():
        assert error(np.array(outputs[name]), np.array(expected["data"])) < 1e-4


def readme_answer(folder):
    """What the README's chat says in Node, through the package, from the bundle in the folder's model/."""
    lines = re.search(r"```js\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert len(lines.splitlines()) <= 5
    page = "globalThis.document = { body: { append: (text) => parts.push(text) } }; const parts = [];"
    script = page + lines.replace("./model/gpuconv-chat.js", "gpuconv/chat") + "console.log(JSON.stringify(parts));"
    return "".join(json.loads(call("node", "--input-type=module", "--eval", script, folder=folder)))


def test_the_readmes_chat_answers_as_transformers_does(app, exports, tmp_path):
    llama(repository := tmp_path / "tuned-1.5")
    gpuconv.convert(repository, targets=["wasm"]).save(app[0] / "model")
    assert readme_answer(app[0]) == greedy(repository, QUESTION, context=160)


@pytest.mark.sweep
def test_the_wheel_and_the_tarball_go_from_a_name_to_a_chat(app, tmp_path, monkeypatch):
    """The wheel comes with its extra alone, which also brings the timm that the tests' own environment lacks."""
    monkeypatch.setenv("GPUCONV_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    name, programs = "HuggingFaceTB/SmolLM2-135M-Instruct", make_environment(tmp_path / "env")
    call(*PIP, "--python", programs / "python", "install", f"{copy_source(tmp_path)}[export]", folder=tmp_path)
    command = [programs / "gpuconv", "convert", f"hf:{name}", "-o", "model", "--target", "wasm"]
    notes = [subprocess.run(command, cwd=app[0], check=True, capture_output=True).stderr for _ in range(2)]
    assert [b"exporting" in note for note in notes] == [True, False]
    assert readme_answer(app[0]) == greedy(name, QUESTION, context=2048)
    assert "passed" in call(programs / "gpuconv", "verify", "hf:facebook/detr-resnet-50", folder=tmp_path)
    call(programs / "gpuconv", "convert", "hf:timm/resnet50.a1_in1k", "-o", "timm", "--target", "wasm", folder=tmp_path)
    with gpuconv.Session(gpuconv.load(tmp_path / "timm")) as session:  # its config names no class, but has labels
        assert session.run({"pixel_values": np.zeros((224, 224, 3), np.uint8)})["logits"].shape == (1, 1000)


@pytest.mark.parametrize("bundler", ["vite", "webpack"])
def test_a_page_and_its_worker_build_with_no_copying(app, bundler, visit):
    folder, expected = app
    shutil.rmtree(built := folder / "dist", ignore_errors=True)
    (folder / "index.html").write_text('<script type="module" src="main.js"></script>')
    if bundler == "vite":
        call("node", TOOLS / "vite/bin/vite.js", "build", "--logLevel", "error", folder=folder)
    else:
        call("node", "--input-type=commonjs", "--eval", WEBPACK, TOOLS / "webpack", folder=folder)
        (built / "index.html").write_text('<script src="main.js"></script>')
        shutil.copytree(folder / "public", built, dirs_exist_ok=True)
    page = visit({path.relative_to(built).as_posix(): path.read_bytes() for path in built.rglob("*") if path.is_file()})
    assert error(np.array(page.evaluate("results")), np.stack([expected] * 2)) < 1e-6


TYPED = """import { load, type Model } from "gpuconv";
import { loadChat } from "gpuconv/chat";
import { loadText } from "gpuconv/text";
import type { Signature } from "./typed/gpuconv-model.js";
const model = await load<Signature>("/typed/");
const [x, ids] = [{ data: new Float32Array(2), shape: [2] }, { data: new Int32Array(2), shape: [2] }];
const y: Float32Array = (await model.run({ x, "input.ids": ids })).y.data;
const wide: BigInt64Array = (await model.run({ x, "input.ids": ids }, {})).wide.data;
const flags: Uint8Array = (await model.run({ picture: new ImageData(1, 1) }, {}, { entry: "look" })).flags.data;
const canvas: OffscreenCanvas = (await model.run({ x, "input.ids": ids }, { y: new OffscreenCanvas(1, 1) })).y.data;
const loose: Model = await load("/typed/");
const [vector]: Float32Array[] = await (await loadText("/model/")).embed(["a"]);
for await (const text of (await loadChat()).reply([{ role: "user", content: "a" }], { maxTokens: 1 })) text.trim();
// @ts-expect-error
model.run({ z: x, "input.ids": ids });
// @ts-expect-error
model.run({ x, "input.ids": ids, more: x });
// @ts-expect-error
model.run({ x });
// @ts-expect-error
model.run({ x: ids, "input.ids": ids });
// @ts-expect-error
model.run({ x, "input.ids": ids }, {}, { entry: "look" });
// @ts-expect-error
model.run({ x, "input.ids": ids }, {}, { entry: "lock" });
// @ts-expect-error
(await model.run({ x, "input.ids": ids })).why;
"""


def test_a_wrong_name_or_array_does_not_compile(app):
    main = """(float["*/ N"] x, int64["*/ N"] "input.ids", float[1] sum) => (float[?] y, int64[?] wide, float[1] next) {
        y = Relu(x) wide = Neg("input.ids") next = Abs(sum)
    }"""
    look = parse("(float[1, 3, 2, 2] picture) => (bool[1, 3, 2, 2] flags) { flags = IsNaN(picture) }")
    options = {"entries": {"look": look}, "image_inputs": {"picture": {}}, "state": {"sum": "next"}}
    gpuconv.convert(parse(main), targets=["wasm"], dims={"*/ N": (1, 4)}, **options).save(app[0] / "typed")
    (app[0] / "typed.ts").write_text(TYPED)
    flags = "--noEmit --strict --target es2023 --module nodenext typed.ts"
    call("node", TOOLS / "typescript/bin/tsc", *flags.split(), folder=app[0])
