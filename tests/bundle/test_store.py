import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gpuconv
from tests.graphs import normal, parse


@pytest.fixture
def bundles(random):
    text = "(float[2, 8] x) => (float[2, 8] y) { y = MatMul(x, w) }"
    return [gpuconv.convert(parse(text, w=normal(random, 8, 8))) for _ in range(2)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".gitattributes"}


def test_saving_replaces_the_old_bundle_and_nothing_else(bundles, tmp_path):
    bundles[0].save(tmp_path)
    (tmp_path / "notes.txt").write_bytes(b"mine")
    bundles[1].save(tmp_path)
    assert contents(tmp_path) == {**bundles[1].files(), "notes.txt": b"mine"}
    assert gpuconv.load(tmp_path).manifest == bundles[1].manifest


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("manifest.json", b'{"name": "my app"}'),
        ("manifest.json", b'{"blobs":["mine"]}'),
        ("gpuconv.js", b"export * from './model/gpuconv.js';"),
        ("gpuconv.d.ts", b""),
        ("gpuconv-model.d.ts", b"export type Mine = 1;"),
    ],
)
def test_a_web_apps_own_files_are_not_overwritten(name, data, bundles, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(gpuconv.BundleError, match=f"{name} exists and is not gpuconv's"):
        bundles[0].save(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: data}


def test_a_bundle_that_lost_its_manifest_is_saved_again(bundles, tmp_path):
    bundles[0].save(tmp_path)
    (tmp_path / "manifest.json").unlink()
    bundles[0].save(tmp_path)
    assert contents(tmp_path) == bundles[0].files()


def checked_out_with_crlf(folder):
    for command in "init", "add .", "checkout-index --all --prefix=../checkout/":
        subprocess.run(
            ["git", "-c", "core.autocrlf=true", "-c", "core.safecrlf=false", *command.split()],
            cwd=folder,
            check=True,
            capture_output=True,
        )
    return folder.with_name("checkout")


def test_git_leaves_a_bundle_alone_and_no_other_file(bundles, tmp_path):
    bundles[0].save(tmp_path / "repo")
    (tmp_path / "repo" / "notes.txt").write_bytes(b"mine\n")
    assert contents(checked_out_with_crlf(tmp_path / "repo")) == {**bundles[0].files(), "notes.txt": b"mine\r\n"}


def test_a_bundle_loads_beside_a_users_own_gitattributes(tmp_path):
    weights = np.frombuffer(b"ab\n?cd\n?" * 32, np.float32).reshape(8, 8)  # which git takes for text
    bundle = gpuconv.convert(parse("(float[2, 8] x) => (float[2, 8] y) { y = MatMul(x, w) }", w=weights))
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo" / ".gitattributes").write_bytes(b"*.png binary")
    bundle.save(tmp_path / "repo")
    assert (tmp_path / "repo" / ".gitattributes").read_bytes() == b"*.png binary"
    checkout = checked_out_with_crlf(tmp_path / "repo")
    assert all(b"\r\n" in next(checkout.glob(pattern)).read_bytes() for pattern in ("*.wgsl", "*.bin"))
    assert gpuconv.load(checkout).blobs == bundle.blobs


def test_an_earlier_releases_bundle_loads_with_crlf(tmp_path):
    stored = Path(__file__).parents[1] / "formats" / "0.1.0" / "bundle"
    checkout = checked_out_with_crlf(shutil.copytree(stored, tmp_path / "repo"))
    assert b"\r\n" in next(checkout.glob("*.glsl")).read_bytes()
    assert gpuconv.load(checkout).files() == gpuconv.load(stored).files()


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("weights-*", lambda data: data[:-1], "weights-.* is damaged"),
        ("*.wgsl", lambda data: data.upper(), "wgsl is damaged"),
        ("*.wgsl", lambda data: data.upper().replace(b"\n", b"\r\n"), "wgsl is damaged"),
        ("manifest.json", lambda data: data[:99], "manifest.json is damaged"),
        ("manifest.json", lambda data: data.replace(b'"offset":0', b'"offset":4'), "manifest.json is damaged"),
        ("manifest.json", lambda data: json.dumps({**json.loads(data), "version": 99}).encode(), "upgrade gpuconv"),
    ],
)
def test_damage_is_detected(bundles, tmp_path, pattern, change, message):
    bundles[0].save(tmp_path)
    path = min(tmp_path.glob(pattern))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(gpuconv.BundleError, match=message):
        gpuconv.load(tmp_path)
