"""The manual: its commands and code are run, its links resolve, and it leaves out no command or option."""

import http.client
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import click
import numpy as np
import onnx
import pytest
from PIL import Image

import gpuconv
from gpuconv.batch.reports import make_report
from gpuconv.cli import cli, main
from gpuconv.runtime.browser.link import Link
from gpuconv.runtime.browser.server import Server
from tests.decoders.models import Decoder
from tests.graphs import error, reference
from tests.importers.tfjs import models as tfjs
from tests.importers.tflite import models as tflite
from tests.pages import exports_of
from tests.profile.helpers import save_model

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^ *```(\S*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

# The start of each command or block that is not run here, and why.
NOT_RUN = {
    "scripts/demo": "it installs; its last two commands are run below",
    "scripts/test": "it runs these tests",
    "gpuconv convert hf:": "it downloads a model; sources/test_real_models.py runs these",
    "gpuconv sweep hf:": "it downloads a model; quantize/test_measures.py sweeps a small one",
    "gpuconv verify hf:": "it downloads a model; quantize/test_measures.py verifies small ones",
    "python -m benchmarks.fidelity": "it is a benchmark",
    "gpuconv run hf:": "it downloads a model; sources/test_real_models.py runs these",
    "gpuconv serve model --page": "it needs that model; browser/test_text.py opens this page",
    "import { loadChat }": "it needs a decoder; browser/test_package.py runs the README's lines",
    "gpuconv serve hf:": "it downloads a model; browser/test_text.py opens these pages",
    'import { load } from "gpuconv"': "it needs the package, as in browser/test_package.py",
    "import { loadText }": "it needs the package, as in browser/test_package.py",
    "import torch": "sources/test_pytorch.py converts modules and .pt2 files",
    "pytest ": "it runs other tests",
    "pip install ": "it installs, as test_packaging.py does",
    "python -m examples.zoo.": "it needs a downloaded model; importers/tfjs/test_zoo.py runs these",
    'python -c "from tests.corpus import': "it downloads a model, as the tests of the corpus do",
    '@op("LeakyRelu")': "it is a quotation from an importer",
}
# What is run in place of what is written: there is no GPU here, little time, and no test may depend on a timing.
SWAPS = {
    "--adapter nvidia": "--adapter software",
    "--adapter discrete": "--adapter software",
    "--adapter remote --port 8000": "--adapter chromium",
    "--adapter remote --budget": "--adapter chromium --budget",
    "--budget 60": "--budget 1",
    "--max-regression 10%": "--max-regression 1000000%",
    "max_latency_ms: 20": "max_latency_ms: 1000000",
    "defaults: {": "defaults: {runs: 3, seconds: 0.05, roofline: false, ",
}
ADDED = {"profile": ["--runs=3", "--seconds=0.05", "--no-roofline"], "serve": ["--port=0"]}
# The shape of the `x` of each page's model.onnx, where it is not 1, 3, 224, 224.
SHAPES = {"python.md": "N, 3, H, W", "ci.md": "N, 3, H, W"}


def read(page):
    return PAGES[page].read_text(encoding="utf-8")


def steps(page):
    """Each command and each block of code, with its language, in order."""
    for language, code in FENCE.findall(read(page)):
        if language == "sh":
            yield from ((language, line.strip()) for line in code.replace("\\\n", "").splitlines() if line.strip())
        elif language not in ("", "text", "json", "yaml"):  # batch/test_examples.py checks the YAML
            yield language, code


def runnable(page):
    return [(language, code) for language, code in steps(page) if not code.startswith(tuple(NOT_RUN))]


def swapped(text):
    for written, used in SWAPS.items():
        text = text.replace(written, used)
    return text


def write_files(page):
    """Small files, under the names that the manual uses."""
    random = np.random.default_rng(0)
    network = f"""(float[{SHAPES.get(page, "1, 3, 224, 224")}] x) => (float[?, 4] y) {{
        [stem] a = Conv <strides = [16, 16]> (x, w, bias) b = Tanh(a) c = GlobalAveragePool(b) y = Flatten(c)
    }}"""
    for name in "model.onnx", "old.onnx", "new.onnx", "models/det.onnx":
        save_model(Path(name), network, w=(4, 3, 1, 1), bias=(4,))
    decoder = """(float[new, 4] x, float[seen, 4] past) => (float[new, 4] y, float[?, 4] present) {
        present = Concat <axis = 0> (past, x) mean = ReduceMean <axes = [0]> (present) y = Add(x, mean)
    }"""
    save_model(Path("decoder.onnx"), decoder.replace("past", '"past.0"').replace("present", '"present.0"'))
    onnx.save(Decoder(layers=1).model, "chat.onnx")
    vad = "(float[4] x, float[4] state) => (float[4] y, float[4] stateN) { stateN = Add(state, x) y = Tanh(stateN) }"
    save_model(Path("vad.onnx"), vad)
    np.savez("chunks.npz", x=random.random((3, 4), np.float32))

    x = random.random((1, 3, 224, 224), np.float32)
    np.savez("inputs.npz", x=x)
    np.savez("outputs.npz", **reference("model.onnx", {"x": x}))
    np.save("x.npy", random.random(1000, np.float32))
    Image.fromarray(random.integers(0, 256, (40, 60, 3), np.uint8)).save("cat.jpg")
    Path("scale.wgsl").write_text(re.search('WGSL = """(.*?)"""', read("device.md"), re.DOTALL)[1])
    Path("models.yaml").write_text(swapped(next(code for kind, code in FENCE.findall(read("ci.md")) if kind == "yaml")))
    for name, text in (
        ("earlier/report.json", json.dumps(make_report([], [], None))),
        ("model.repro/keep-fp32.txt", "stem\n"),
    ):
        Path(name).parent.mkdir()
        Path(name).write_text(text)

    tflite.single("TANH", [tflite.Fed(x[0, 0, 0])]).save(Path()).rename("face_landmark.tflite")
    graph = tfjs.Model()
    image = graph.node("Placeholder", name="image_tensor", dtype=tfjs.FLOAT, shape=tfjs.shape(-1, -1, -1, 3))
    graph.outputs = [graph.node("Tanh", image)]
    graph.save(Path("coco-ssd"))
    return x


def run_command(line):
    program, *words = shlex.split(swapped(line), comments=True)
    assert program == "gpuconv", "a command that cannot be run here needs a reason in NOT_RUN"
    assert main([each for word in words for each in (word, *ADDED.get(word, ()))]) == 0


def serve_once(server):
    """Stands in for waiting until Ctrl-C."""

    def visit():
        with closing(http.client.HTTPConnection("127.0.0.1", server.server_port, timeout=60)) as connection:
            connection.request("GET", "/manifest.json")
            return json.load(connection.getresponse())

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(visit)
        server.handle_request()
        assert answer.result()["plans"]


def run_script(code):
    """As a module of a page in public/, or else in this folder. Returns the `y` of the `outputs` that it leaves."""
    top = Path("public") if Path("public").exists() else Path()
    files = {path.relative_to(top).as_posix(): path.read_bytes() for path in top.rglob("*") if path.is_file()}
    page = "function show() {} document.body.innerHTML = '<canvas>';"
    return exports_of(f"{page}\n{code}\nexport const y = [...outputs.y.data];", files)["y"]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Link, "serve_forever", Server.serve_forever)
    monkeypatch.setattr(Server, "serve_forever", serve_once)
    x = write_files(page)
    names = {"array": x, "frames": [x] * 4}
    if page in ("device.md", "profiling.md"):  # these start from a bundle
        names["bundle"] = gpuconv.convert("model.onnx")
        names["bundle"].save("out")
    for language, code in runnable(page):
        print(code)
        if language == "sh":
            run_command(code)
        elif language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            assert language == "js", f"nothing runs blocks of {language}"
            given = np.full_like(x, -1 if "canvas" in code else 0)  # a blank canvas is black
            assert error(np.array([run_script(code)]), reference("model.onnx", {"x": given})["y"]) < 1e-5
    if "outputs" in names:
        assert error(names["outputs"]["y"], np.load("outputs.npz")["y"]) < 1e-5


def test_the_demo_runs_after_its_install(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    make, convert = (ROOT / "scripts" / "demo").read_text().splitlines()[-2:]
    _, script, *arguments = shlex.split(make)
    subprocess.run([sys.executable, ROOT / script, *arguments], check=True)
    run_command(convert.removeprefix(".venv/bin/"))
    assert "steady state" in capsys.readouterr().out


def test_no_exception_outlives_its_text():
    codes = [code for page in PAGES for _, code in steps(page)]
    assert [start for start in NOT_RUN if not any(code.startswith(start) for code in codes)] == []
    assert [text for text in SWAPS if not any(text in read(page) for page in PAGES)] == []


def anchors(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub("`.*?`", "", FENCE.sub("", read(page)))):
        name, _, anchor = link.partition("#")
        path = PAGES[page].parent / name if name else PAGES[page]
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    assert [page for page in PAGES if page != "README.md" and f"(docs/{page})" not in read("README.md")] == []


def test_every_command_and_option_is_mentioned():
    assert [name for name in cli.commands if not re.search(f"`{name}[` ]", read("commands.md"))] == []
    mentioned = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(map(read, PAGES))))
    options = [option for command in (cli, *cli.commands.values()) for option in command.params]
    spellings = [[*option.opts, *option.secondary_opts] for option in options if isinstance(option, click.Option)]
    assert sorted({names[-1] for names in spellings if mentioned.isdisjoint(names)}) == []
