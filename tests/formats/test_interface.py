"""A program that was written against an earlier release keeps working. interface.py stored what it can count on."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import gpuconv
from tests.formats.interface import broken, interface, signature

HERE = Path(__file__).parent
STORED = HERE / "interfaces"
RELEASES = sorted(path.parent.name for path in HERE.glob("*/runs.json"))
TSC = HERE.parents[1] / "node_modules" / "typescript" / "bin" / "tsc"


@pytest.mark.parametrize("release", RELEASES)
def test_names_arguments_flags_and_keys_are_kept(release):
    assert broken(json.loads((STORED / f"{release}.json").read_text("utf-8")), interface()) == []


@pytest.mark.parametrize(
    ("later", "is_kept"),
    [
        (lambda a, b=(1,), *, c=None: 0, True),
        (lambda a=0, b=[1], new=0, c=None, **more: 0, True),
        (lambda a, b=(1,): 0, False),
        (lambda a, new=0, b=(1,), *, c=None: 0, False),
        (lambda a, *, b=(1,), c=None: 0, False),
        (lambda a, /, b=(1,), *, c=None: 0, False),
        (lambda a, b=(2,), *, c=None: 0, False),
        (lambda a, b, *, c=None: 0, False),
        (lambda a, b=(1,), *, c=None, new: 0, False),
        (lambda renamed, b=(1,), *, c=None: 0, False),
    ],
)
def test_only_a_change_that_breaks_a_call_is_noticed(later, is_kept):
    old = dict(signature("f", lambda a, b=(1,), *, c=None: 0))
    assert (broken(old, dict(signature("f", later))) == []) == is_kept


def type_errors(old, folder):
    """What tsc says of a program that uses all the `old` declarations, against the gpuconv.d.ts in `folder`."""
    lines = ['import * as Old from "./old.js";', 'import * as New from "./gpuconv.js";']
    lines.append("type Within<A extends B, B> = A;")
    for kind, name in re.findall(r"^export (type|interface|function) (\w+)", old, re.MULTILINE):
        if kind == "function":
            lines.append(f"export const {name}: typeof Old.{name} = New.{name};")
        elif kind == "type":
            lines.append(f"export type {name} = Within<Old.{name}, New.{name}>;")
        else:  # an optional member could go without making anything unassignable
            lines.append(f"export type {name} = Within<keyof Old.{name}, keyof New.{name}>;")
    (folder / "old.d.ts").write_text(old, "utf-8")
    (folder / "program.ts").write_text("\n".join(lines), "utf-8")
    command = [shutil.which("node"), TSC, "--noEmit", "--strict", "--target", "es2023", "program.ts"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return result.stdout + result.stderr if result.returncode else None


@pytest.fixture
def shipped(tmp_path):
    gpuconv.load(HERE / RELEASES[0] / "bundle").save(tmp_path)
    return tmp_path


@pytest.mark.parametrize("release", RELEASES)
def test_the_javascript_declarations_are_kept(release, shipped):
    assert type_errors((STORED / f"{release}.d.ts").read_text("utf-8"), shipped) is None


@pytest.mark.parametrize(
    ("before", "after", "is_kept"),
    [
        ("cache?: boolean;", "cache?: boolean; more?: number;", True),
        ("cache?: boolean;", "", False),
        ("cache?: boolean;", "cache: boolean;", False),
        ("export interface Description", "interface Description {}\nexport {};\ninterface Description", False),
        ("reset(): Promise<void>;", "reset(all: boolean): Promise<void>;", False),
    ],
)
def test_only_a_declaration_that_breaks_a_program_is_noticed(before, after, is_kept, tmp_path):
    old = (STORED / "0.1.0.d.ts").read_text("utf-8")
    (tmp_path / "gpuconv.d.ts").write_text(old.replace(before, after), "utf-8")
    assert (type_errors(old, tmp_path) is None) == is_kept
