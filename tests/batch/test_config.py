import json
from pathlib import Path

import pytest

import gpuconv
from gpuconv.batch.config import Config, folder_name
from gpuconv.batch.document import ConfigError
from gpuconv.cli import cli, main
from gpuconv.cli.config import config_keys
from gpuconv.options import parse_shape
from tests.profile.helpers import save_model

PLAIN = """\
# modèles
defaults:
  targets: [webgpu]
  limits: web
models:
  - name: net
    path: models/net.onnx
    shapes: {x: 1x3x224x224}
    favor: memory
    gates: {max_error: 0.0001, max_memory: 33554432, max_download: 32000000, max_regression: 0.1}
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "ci.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Config(tmp_path / "ci.yaml", config_keys()).jobs()

    return read


def meaning(job):
    shapes = {name: parse_shape(name, shape) for name, shape in job.settings["shapes"].items()}
    return job.name, job.model, {**job.settings, "shapes": shapes}, job.gates


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        *(PLAIN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        PLAIN.replace("\n", "\r\n"),
        f"---\n{PLAIN}...\n",
        PLAIN.replace("0.0001", "1e-4"),
        PLAIN.replace("0.0001", "'1E-4'"),
        PLAIN.replace("33554432", "32 MiB").replace("32000000", "32MB"),
        PLAIN.replace("33554432", "32mib").replace("32000000", "0.032 GB"),
        PLAIN.replace("0.1}", "10 %}"),
        PLAIN.replace("1x3x224x224", "[1, 3, 224, 224]"),
        PLAIN.replace("1x3x224x224", "1X3X224X224"),
        PLAIN.replace("1x3x224x224", "'1,3,224,224'"),
        PLAIN.replace("shapes: {x: 1x3x224x224}", "shape: x=1x3x224x224"),
        PLAIN.replace("[webgpu]", "WebGPU").replace(": web\n", ": WEB\n").replace(": memory", ": Memory"),
        PLAIN.replace("models/net", "models\\net"),
        PLAIN.replace("models/net.onnx", '"models\\net.onnx"'),
        PLAIN.replace("models/net.onnx", '".\\\\models\\\\net.onnx"'),
        "x-base: &base {favor: speed, shapes: {x: 1x3x224x224}}\n"
        + PLAIN.replace("shapes: {x: 1x3x224x224}", "<<: *base"),
    ],
    ids=lambda _: "",
)
def test_every_spelling_means_the_same(read, tmp_path, text):
    [job] = read(text)
    assert meaning(job) == (
        "net",
        tmp_path / "models" / "net.onnx",
        {"targets": ["webgpu"], "limits": "web", "shapes": {"x": (1, 3, 224, 224)}, "favor": "memory"},
        {"max_error": 1e-4, "max_memory": 32 << 20, "max_download": 32e6, "max_regression": 0.1},
    )


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("favor:", "favour:", 9, "unknown key 'favour'; the nearest valid key is 'favor'"),
        ("defaults:", "default:", 2, "nearest valid key is 'defaults'"),
        ("path:", "pth:", 7, "nearest valid key is 'path'"),
        ("max_error", "max_eror", 10, "nearest valid key is 'max_error'"),
        ("favor: memory", "matrix: {precison: [fp32]}", 9, "nearest valid key is 'precision'"),
        ("favor: memory", "max_error: 1", 9, "put it under 'gates'"),
        ("favor: memory", "name: other", 9, "'name' repeats line 6"),
        ("limits: web", "target: webgpu", 4, "'target' repeats line 3"),
        ("{x: 1x3x224x224}", "{x: 1, x: 2}", 8, "'x' repeats line 8"),
        ("1x3x224x224", "1,3,224,224", 8, "around a value that has commas"),
        ("1x3x224x224", "1x-3", 8, "not a shape"),
        ("{x: 1x3x224x224}", "1x3", 8, "give each value a name"),
        ("[webgpu]", "[cuda]", 3, "choose from 'webgpu'"),
        ("favor: memory", "favor: [speed, memory]", 9, "matrix"),
        ("favor: memory", "runs: 0", 9, "runs cannot be '0'"),
        ("favor: memory", "roofline: maybe", 9, "true or false"),
        ("favor: memory", "limit: {max_bytes: 1}", 9, "no limit called"),
        ("favor: memory", "timeout: soon", 9, "90 s"),
        ("favor: memory", "profile: no", 6, "max_regression needs profile"),
        ("favor: memory", "matrix: {favor: []}", 9, "no values"),
        ("favor: memory", "out: dist\n    matrix: {favor: [speed, memory]}", 6, "two jobs write the same out"),
        ("0.1}", "10}", 10, "ambiguous"),
        ("0.0001", "", 10, "has no value"),
        ("33554432", "32 megs", 10, "32 MiB"),
        ("models/net.onnx", "models/*.onnx", 7, "no file matches"),
        ("models/net.onnx", "*.onnx", 7, "quotes around a pattern"),
        ("    favor", "\tfavor", 9, "not tabs"),
        ("defaults:", "defaults: &a\n  <<: *a", 2, "merged into itself"),
        ("models:", "---\nmodels:", 6, "second document"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, old, new, line, message):
    with pytest.raises(ConfigError, match=f"ci.yaml, line {line}: ") as raised:
        read(PLAIN.replace(old, new, 1))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "text", ["", "# nothing", "just words", "defaults: {}", b"\x08\x07\x12\x00\xff", "[" * 2000], ids=lambda _: ""
)
def test_what_is_no_config_is_refused(read, text):
    with pytest.raises(ConfigError, match=r"ci\.yaml"):
        read(text)


def test_a_mistake_stops_the_batch_before_any_work(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("ci.yaml").write_text(PLAIN + "  - {path: b.onnx, shaeps: {}}\n")
    assert main(["batch", "ci.yaml"]) == 2
    assert "line 11" in capsys.readouterr().err and [path.name for path in tmp_path.iterdir()] == ["ci.yaml"]


def test_values_that_yaml_would_guess_at_stay_as_typed(read):
    [job] = read("path: m.onnx\nname: 1.10\nshapes: {on: 0x3, no: []}\ndims: {N: [32, 96, 32]}\noutputs: [007, 'No']")
    assert job.name == "1.10"
    assert job.settings == {"shapes": {"on": "0x3", "no": "[]"}, "dims": {"N": "32..96:32"}, "outputs": ["007", "No"]}


def test_a_value_with_commas_may_be_a_list(read):
    [job] = read("path: m.onnx\nimage_mean: [1, 2, 3]\nimage_scale: 1/255")
    assert job.settings == {"image_mean": "1,2,3", "image_scale": "1/255"}


def test_a_model_merges_its_mappings_with_the_defaults(read):
    [job] = read(
        "defaults: {favor: memory, gates: {max_error: 1, max_memory: 2}, limits: {max_workgroups: 9}}\n"
        "models: [{path: m.onnx, favor: null, gates: {max_error: null, max_download: 3}}]"
    )
    assert (job.settings, job.gates) == ({"limit": {"max_workgroups": "9"}}, {"max_memory": 2, "max_download": 3})


def test_patterns_and_matrices_expand(read, tmp_path):
    for name in "a/one.onnx", "a/two.onnx", "b/two.onnx":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [job.name for job in read("models: '**\\*.onnx'")] == ["one", "a/two.onnx", "b/two.onnx"]
    jobs = read("models: [{name: m, path: b/*.onnx, matrix: {favor: [speed, memory], dims: [{N: 1}, {N: 8}]}}]")
    assert [job.name for job in jobs] == [f"m/two ({f}, N={n})" for f in ("speed", "memory") for n in (1, 8)]
    assert jobs[3].settings == {"favor": "memory", "dims": {"N": "8"}}
    with pytest.raises(ConfigError, match="two jobs are called 'two'"):
        read("models: [a/two.onnx, b/two.onnx]")


def test_folders_are_distinct_and_stay_inside():
    folders = [folder_name(name) for name in ("a", "A", "a/b", "a b", "..", "../..", "nul", "模型", "x" * 500)]
    assert len({folder.lower() for folder in folders}) == len(folders)
    assert all(folder.replace("-", "").isalnum() and len(folder) < 70 and folder != "nul" for folder in folders)


@pytest.mark.parametrize("command", ["convert", "profile"])
def test_every_option_has_a_key(command):
    flags = {option.opts[-1] for option in cli.commands[command].params if option.opts[-1].startswith("--")}
    flags -= {"--entry", "--param", "--threads"}  # for a .wgsl file, which a config cannot name
    flags -= {"--host", "--port", "--certificate", "--wait"}  # a config's file must not open a port
    assert flags - {key.flag for key in config_keys().values() if command in key.commands} == {"--config"}


def test_flags_win_over_a_config(tmp_path, monkeypatch):
    save_model(tmp_path / "conf" / "m.onnx", "(float[A] a, float[B] b) => (float[C] y) { y = Concat<axis = 0>(a, b) }")
    (tmp_path / "conf" / "ci.yaml").write_text(
        "defaults: {runs: 3, seconds: 0.1, roofline: off, json: p.json, out: 'dist/{name}'}\n"
        "models: [{name: net, path: m.onnx, shapes: {a: 2, b: 3}}]"
    )
    monkeypatch.chdir(tmp_path)

    def profiled(*arguments):
        assert main([*arguments, "--config", "conf/ci.yaml"]) == 0
        report = json.loads(Path("conf/p.json").read_text())
        return report["inputs"], report["latency_ms"]["runs"], report["ceilings"]

    assert profiled("profile") == ({"a": [2], "b": [3]}, 3, None)
    assert profiled("convert", "net", "--shape", "b=5", "profile", "--runs", "2") == ({"a": [2], "b": [5]}, 2, None)
    assert profiled("profile", "conf/dist/net") == ({"a": [2], "b": [5]}, 3, None)
    assert main(["convert", "--config", "conf/ci.yaml", "-o", "here"]) == 0
    assert gpuconv.load("here").manifest.outputs[0].shape == [5]
