"""The files in configs/, and the YAML in the manual."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from gpuconv.batch.config import Config
from gpuconv.batch.schema import schema
from gpuconv.cli import main
from gpuconv.cli.config import config_keys
from gpuconv.target import PROFILES, read_limits

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "configs"
EXAMPLES = sorted(path.name for path in CONFIGS.glob("*.yaml"))
SAMPLE, WORKFLOW = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "ci.md").read_text(), re.DOTALL)


def mistakes(text):
    return list(jsonschema.Draft7Validator(schema(config_keys())).iter_errors(yaml.safe_load(text)))


def test_the_stored_schema_is_current():
    stored = json.loads((CONFIGS / "schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(stored)
    assert stored == schema(config_keys()), "run: gpuconv batch --schema > configs/schema.json"


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_fits_the_schema_and_names_real_models(name):
    assert not mistakes((CONFIGS / name).read_text())
    assert {job.model.is_file() for job in Config(CONFIGS / name, config_keys()).jobs()} == {True}


def test_the_schema_allows_what_the_reader_does_and_catches_typos(tmp_path):
    (tmp_path / "ci.yaml").write_text(SAMPLE)
    assert len(Config(tmp_path / "ci.yaml", config_keys()).jobs()) == 2
    assert not mistakes(SAMPLE) and not mistakes(SAMPLE.replace("[webgpu]", "WebGPU"))
    for old, new in ("shapes", "shaeps"), ("max_error", "max_eror"), ("fp16", "fp8"), ("webgpu", "cuda"):
        assert mistakes(SAMPLE.replace(old, new))


def test_the_stored_device_profiles_are_the_built_in_ones():
    assert {path.stem: read_limits(path) for path in (CONFIGS / "limits").glob("*.yaml")} == PROFILES


def test_the_workflow_passes_actionlint():
    assert shutil.which("actionlint"), "this test needs actionlint on the PATH"
    result = subprocess.run(["actionlint", "-"], input=WORKFLOW, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.sweep
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_passes(name, tmp_path, monkeypatch):
    shutil.copytree(CONFIGS, tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    assert (
        main(["profile", "--config", f"configs/{name}"] if name == "profile.yaml" else ["batch", f"configs/{name}"])
        == 0
    )
