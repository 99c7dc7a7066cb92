"""A program that was written against an earlier release keeps working. interface.py stored what it can count on."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import gpuconv
from tests.formats.interface import PACKAGE, broken, interface, signature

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


def type_errors(old, folder, module="gpuconv"):
    """What tsc says of a program that uses all the `old` declarations, against the module's in `folder`."""
    lines = ['import * as Old from "./old.js";', f'import * as New from "./{module}.js";']
    lines.append("type Within<A extends B, B> = A;")
    exports = re.findall(r"^export (type|interface|function) (\w+)(<?)", old, re.MULTILINE)
    for name, (kind, generic) in {name: (kind, generic) for kind, name, generic in exports}.items():  # overloads once
        used = f"{name}<any>" if generic else name
        if kind == "function":
            lines.append(f"export const {name}: typeof Old.{name} = New.{name};")
        elif kind == "type":
            lines.append(f"export type {name} = Within<Old.{used}, New.{used}>;")
        else:  # an optional member could go without making anything unassignable
            lines.append(f"export type {name} = Within<keyof Old.{used}, keyof New.{used}>;")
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


@pytest.mark.parametrize("stored", sorted(STORED.glob("*-*.d.ts")), ids=lambda path: path.name)
def test_the_declarations_for_text_and_chat_are_kept(stored, tmp_path):
    folder = shutil.copytree(PACKAGE / "runtime" / "js", tmp_path / "js")
    module = "gpuconv-" + stored.name.partition("-")[2].removesuffix(".d.ts")
    assert type_errors(stored.read_text("utf-8"), folder, module) is None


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
