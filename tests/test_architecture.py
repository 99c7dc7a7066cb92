"""Data moves one way through the folders."""

import ast
from pathlib import Path

import gpuconv

ROOT = Path(gpuconv.__file__).parent
ORDER = [
    *(
        "errors",
        "caps",
        "footprint",
        "text",
        "target",
        "gpus",
        "progress",
        "options",
        "wgsl",
        "bundle",
        "ir",
        "nn",
        "plugins",
        "importers",
        "passes",
        "quantize",
    ),
    *("layout", "schedule", "codegen", "targets", "dump", "compiler", "runtime", "sources"),
    *("inputs", "calibrate", "chat", "api", "backend"),
    *("profile", "batch", "cli", "__main__"),
]


def imports():
    """Each file's top folder, with every module that it imports."""
    for path in ROOT.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
            for name in names:
                yield (
                    path.relative_to(ROOT).parts[0].removesuffix(".py"),
                    f"{getattr(node, 'module', '')}.{name}".lstrip(".").split("."),
                )


def test_each_folder_imports_only_those_above_it():
    pairs = {
        (own, name[1])
        for own, name in imports()
        if name[0] == "gpuconv" and name[1:] and name[1] in ORDER and own != "__init__"
    }
    assert ("cli", "batch") in pairs
    assert {(own, other) for own, other in pairs if ORDER.index(other) > ORDER.index(own)} == set()
    for_runtime = {"bundle", "caps", "errors", "progress", "runtime", "target", "wgsl"}
    assert {other for own, other in pairs if own == "runtime"} <= for_runtime


def test_within_the_compiler_only_the_importers_know_a_format():
    compiler = [*ORDER[: ORDER.index("sources")], "api"]
    assert {own for own, name in imports() if name[0] in ("onnx", "tflite") and own in compiler} == {"importers"}
