"""What earlier releases wrote, opened by this one. make.py stored it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpuconv
from gpuconv.cli import main
from gpuconv.profile.measure import _processor
from gpuconv.target import TARGETS
from tests.formats.make import MODEL, REPORTS, run
from tests.graphs import error
from tests.pages import exports_of

HERE = Path(__file__).parent
RUNTIME = Path(gpuconv.__file__).parent / "runtime" / "js"
RELEASES = sorted(path.parent.name for path in HERE.glob("*/runs.json"))
PLAY = """
import { load } from "./gpuconv.js";
const model = await load("./", { targets: [TARGET] });
export const results = [];
for (const { inputs: { x, negate } } of RUNS) {
  const { y } = await model.run({
    x: { ...x, data: Float32Array.from(x.data) },
    negate: { ...negate, data: Uint8Array.from(negate.data) },
  });
  results.push([...y.data]);
}
"""


@pytest.fixture(autouse=True, params=RELEASES)
def in_a_copy_of_a_release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / request.param, tmp_path / "copy"))


def read(name):
    return json.loads(Path(name).read_text(encoding="utf-8"))


def assert_expected(results):
    for y, stored in zip(results, read("runs.json"), strict=True):
        assert error(np.asarray(y), np.asarray(stored["outputs"]["y"]["data"])) < 1e-5


def play(bundle, target):
    with gpuconv.Session(bundle, target=target) as session:
        return [
            session.run({name: np.reshape(x["data"], x["shape"]) for name, x in stored["inputs"].items()})["y"]
            for stored in read("runs.json")
        ]


def play_in_chromium(target):
    script = PLAY.replace("TARGET", repr(target)).replace("RUNS", Path("runs.json").read_text())
    files = {path.name: path.read_bytes() for path in [*Path("bundle").iterdir(), *RUNTIME.glob("gpuconv*")]}
    return exports_of(script, files)["results"]


def assert_keeps_fields(old, new):
    assert new["format"] == old["format"] and new["version"] >= old["version"]
    assert missing(old, new) == []


def missing(old, new, path=""):
    """The fields that are gone or have another type. A list may be empty, or a value null, in only one of two runs."""
    if isinstance(old, dict) and isinstance(new, dict):
        if path.endswith((".rewrites", ".limits")):  # their keys are data
            return []
        lost = [f"{path}.{key}" for key in old if key not in new]
        return lost + [field for key in old if key in new for field in missing(old[key], new[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list):
        return missing(old[0], new[0], f"{path}[0]") if old and new else []
    kinds = {type(old), type(new)} - {type(None)}
    return [] if len(kinds) < 2 or kinds == {int, float} else [path]


@pytest.mark.parametrize("target", TARGETS)
def test_the_bundle_runs_in_python(target):
    bundle = gpuconv.load("bundle")
    plan = bundle.plan(target)
    assert bundle.manifest.symbols and bundle.manifest.state and plan.control
    assert sum(pool.bytes for pool in plan.pools if pool.role == "weights") < 2 * 64 * 128  # packed
    assert_expected(play(bundle, target))


@pytest.mark.parametrize("target", TARGETS)
def test_the_bundle_runs_with_todays_javascript(target):
    assert_expected(play_in_chromium(target))


def test_convert_uses_the_tuning_file():
    run(f"convert {MODEL} -o untuned")
    run(f"convert {MODEL} -o tuned --tuning tuning.json")
    untuned, tuned = gpuconv.load("untuned"), gpuconv.load("tuned")
    assert set(map(tuned.source, tuned.manifest.kernels)) != set(map(untuned.source, untuned.manifest.kernels))
    assert_expected(play(tuned, "webgpu"))


def test_the_bundle_is_inspected():
    run("inspect bundle --json now.json")
    old, new = read("inspect.json"), read("now.json")
    assert {key: new[key] for key in ("inputs", "outputs", "state")}.items() <= old.items()
    assert [(plan["target"], plan["kernel_bytes"] > 0) for plan in new["plans"]] == [(name, True) for name in TARGETS]


def test_a_lost_or_changed_field_is_noticed():
    old, new = read("profile.json"), read("profile.json")
    del new["kernels"][0]["ms"]
    new["target"] = [new["target"]]
    assert missing(old, new) == [".target", ".kernels[0].ms"]
    with pytest.raises(AssertionError):
        assert_keeps_fields(old, {**new, "version": old["version"] + 1})


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_keeps_its_fields(name):
    old = read(f"{name}.json")
    run(REPORTS[name])
    assert_keeps_fields(old, read(f"{name}.json"))


@pytest.mark.parametrize(("name", "count"), [("profile", 1), ("profiles", 2), ("batch", 1)])
def test_compare_reads_a_report(name, count):
    run(f"compare {name}.json {name}.json --json result.json")
    assert [item["verdict"] for item in read("result.json")["comparisons"]] == ["same"] * count


def test_a_batch_report_serves_as_a_baseline():
    old = read("batch.json")
    old["jobs"][0]["profile"]["processor"]["name"] = _processor()  # timings from another one are refused
    Path("baseline.json").write_text(json.dumps(old))
    run("batch models.yaml --no-cache --baseline baseline.json -o report")
    new = read("report/report.json")
    [gate] = (gate for gate in new["jobs"][0]["gates"] if gate["gate"] == "max_regression")
    assert gate["status"] in ("passed", "unsure")
    assert_keeps_fields(old, new)


def test_merge_reads_a_batch_report():
    run("merge batch.json -o merged")
    assert read("merged/report.json")["jobs"] == read("batch.json")["jobs"]


def make_newer(name):
    """Nothing else that a later format holds can be counted on."""
    Path(name).write_text(json.dumps({"format": read(name)["format"], "version": 999}))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("bundle/manifest.json", "inspect bundle"),
        ("tuning.json", f"convert {MODEL} --tuning tuning.json"),
        ("tuning.json", f"tune {MODEL} -o tuning.json"),
        ("profile.json", "compare profile.json profiles.json"),
        ("profiles.json", "compare profile.json profiles.json"),
        ("batch.json", "batch models.yaml --baseline batch.json"),
        ("batch.json", "merge batch.json"),
    ],
)
def test_a_newer_version_is_refused(name, command, capsys):
    make_newer(name)
    assert main(command.split()) == 2
    assert re.search(f"{Path(name).name} has format version 999.*; upgrade", capsys.readouterr().err)


def test_javascript_refuses_a_newer_bundle():
    make_newer("bundle/manifest.json")
    with pytest.raises(Exception, match=r"version 999; use the gpuconv\.js that came with it"):
        play_in_chromium("wasm")


@pytest.mark.parametrize("name", [*REPORTS, "batch", "tuning"])
def test_the_manual_lists_a_formats_fields(name):
    stored = read(f"{name}.json")
    sections = (HERE.parents[1] / "docs" / "formats.md").read_text(encoding="utf-8").split("\n## ")[1:]
    [section] = (text for text in sections if f"`{stored['format']}`" in text)
    assert [key for key in stored if key not in ("format", "version") and f"`{key}`" not in section] == []
