"""Whatever is done to a valid file, the outcome is success or a gpuconv.Error."""

import json

import pytest

from tests.confined import GIB, confined
from tests.fuzz import run
from tests.fuzz.subjects import SUBJECTS


def fuzz(name, seeds):
    memory = (8 if name == "bundle" else 2) * GIB  # devices reserve much that they never touch
    result = confined("-m", "tests.fuzz.run", name, seeds.start, seeds.stop, memory=memory, seconds=60 + len(seeds))
    assert result.returncode == 0, result.stderr[-2000:]
    *findings, outcomes = result.stdout.splitlines()
    assert findings == []
    assert json.loads(outcomes).keys() == {"accepted", "refused"}


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_few(name):
    fuzz(name, range(20))


@pytest.mark.sweep
@pytest.mark.parametrize("name", SUBJECTS)
def test_many(name):
    fuzz(name, range(20, 4000))


def test_another_exception_is_a_finding(tmp_path, capsys):
    assert run.attempt(lambda folder, random: lambda: [][random.randrange(9)], 7, tmp_path) == "failed"
    assert capsys.readouterr().out.startswith("seed 7: IndexError")
