import json

import pytest

import gpuconv
from tests.graphs import normal, parse


@pytest.fixture
def bundles(random):
    text = "(float[2, 8] x) => (float[2, 8] y) { y = MatMul(x, w) }"
    return [gpuconv.convert(parse(text, w=normal(random, 8, 8))) for _ in range(2)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_saving_replaces_the_old_bundle_and_nothing_else(bundles, tmp_path):
    bundles[0].save(tmp_path)
    (tmp_path / "notes.txt").write_bytes(b"mine")
    bundles[1].save(tmp_path)
    assert contents(tmp_path) == {**bundles[1].files(), "notes.txt": b"mine"}
    assert gpuconv.load(tmp_path).manifest == bundles[1].manifest


def test_a_web_apps_own_manifest_is_not_overwritten(bundles, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my app"}')
    with pytest.raises(gpuconv.BundleError, match="not gpuconv's"):
        bundles[0].save(tmp_path)
    assert contents(tmp_path) == {"manifest.json": b'{"name": "my app"}'}


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("weights-*", lambda data: data[:-1], "weights-.* is damaged"),
        ("*.wgsl", lambda data: data.upper(), "wgsl is damaged"),
        ("manifest.json", lambda data: data[:99], "manifest.json is damaged"),
        ("manifest.json", lambda data: data.replace(b'"offset":0', b'"offset":4'), "manifest.json is damaged"),
        ("manifest.json", lambda data: json.dumps({**json.loads(data), "version": 2}).encode(), "upgrade gpuconv"),
    ],
)
def test_damage_is_detected(bundles, tmp_path, pattern, change, message):
    bundles[0].save(tmp_path)
    [path] = tmp_path.glob(pattern)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(gpuconv.BundleError, match=message):
        gpuconv.load(tmp_path)
