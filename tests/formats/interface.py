"""Lists what a program can count on, as one fact to a key. A later release may add keys, but change none."""

import contextlib
import inspect
import io
import json
import re
import tomllib
from pathlib import Path

import click
import numpy as np

import gpuconv
import gpuconv.backend
import gpuconv.plugins
from gpuconv.cli import cli, main
from tests.formats.make import GRAPH, KERNEL
from tests.graphs import parse

PACKAGE = Path(gpuconv.__file__).parent
_BACKEND = ("Backend", "Prepared", "is_compatible", "prepare", "run_model", "run_node", "supports_device")
_IMPORTED_BY_OPS = ("Any", "Arithmetic", "Callable", "DType", "Self", "T", "TypeVar")
_UNUSED_SPECIALS = ("init", "del", "hash", "repr", "setattr", "delattr", "replace", "post_init")


def interface():
    return dict(sorted([*_python(), *_objects(), *_commands(), *_config(), *_surroundings()]))


def broken(old, new):
    """The facts that no longer hold. What a caller must give may shrink, but not grow."""

    def holds(key):
        return key in new and (set(new[key]) <= set(old[key]) if key.endswith(" requires") else new[key] == old[key])

    return [f"{key}: {old[key]!r} is now {new.get(key, 'gone')!r}" for key in old if not holds(key)]


def signature(path, function):
    parameters = inspect.signature(function).parameters.values()
    required = []
    for position, p in enumerate(parameters):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{path}({'*' if p.kind is p.VAR_POSITIONAL else '**'})", True
            continue
        if p.kind is not p.KEYWORD_ONLY:
            yield f"{path}({p.name}) position", position
        if p.kind is not p.POSITIONAL_ONLY:
            yield f"{path}({p.name}) keyword", True
        if p.default is p.empty:
            required.append(p.name)
        else:
            yield f"{path}({p.name}) default", _plain(p.default)
    yield f"{path}() requires", required


def _plain(value):
    """As JSON has it, so that a tuple may become a list."""
    return json.loads(json.dumps(value, default=lambda v: sorted(v) if isinstance(v, frozenset) else _name(v)))


def _name(value):
    return getattr(value, "__name__", repr(value))


def _is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("gpuconv")


def _python():
    ops = gpuconv.plugins.ops
    modules = {
        "gpuconv": (gpuconv, [*gpuconv.__all__, "__version__", "backend"]),
        "gpuconv.backend": (gpuconv.backend, _BACKEND),
        "gpuconv.plugins": (gpuconv.plugins, gpuconv.plugins.__all__),
        "gpuconv.plugins.ops": (ops, [name for name in dir(ops) if name[0] != "_" and name not in _IMPORTED_BY_OPS]),
    }
    for prefix, (module, names) in modules.items():
        for name in filter(lambda name: hasattr(module, name), names):
            path, thing = f"{prefix}.{name}", getattr(module, name)
            yield path, True
            if inspect.isclass(thing):
                yield from _class(path, thing)
            elif callable(thing):
                yield from signature(path, thing)


def _class(path, kind):
    for base in kind.__mro__[1:-1]:
        if not _is_ours(base) or base.__name__ in gpuconv.__all__:
            yield f"{path} is a {base.__name__}", True
    if issubclass(kind, gpuconv.Error):
        yield f"{path}.exit_status", kind.exit_status
    elif path.count(".") == 1:  # only gpuconv makes the others
        yield from signature(path, kind)
    yield from _members(path, kind)


def _members(path, thing):
    kind = thing if inspect.isclass(thing) else type(thing)
    own = {name for base in kind.__mro__ if _is_ours(base) for name in vars(base)}
    for name in own | set(getattr(thing, "__dict__", ())):
        member = getattr(kind, name, None)
        if inspect.isfunction(inspect.getattr_static(kind, name, None)):
            member = member.__get__(thing)  # bound, since a caller does not pass `self`
        if not name.startswith("_"):
            yield f"{path}.{name}", True
            if inspect.isroutine(member):
                yield from signature(f"{path}.{name}", member)
        elif name.startswith("__") and inspect.ismethod(member) and name.strip("_") not in _UNUSED_SPECIALS:
            yield f"{path}.{name}", True
            if name == "__call__":
                yield from signature(f"{path}.{name}", member)


def _fields(path, thing, within=()):
    """By the way to them, and not by their classes' names, which no program needs."""
    if isinstance(thing, list | tuple):
        for item in thing:
            yield from _fields(f"{path}[]", item, within)
    elif _is_ours(type(thing)) and type(thing) not in within:
        for name in dir(thing):
            if not name.startswith("_"):
                yield f"{path}.{name}", True
                yield from _fields(f"{path}.{name}", getattr(thing, name), (*within, type(thing)))


def _objects():
    """Attributes that only an instance has."""
    seen = []

    @gpuconv.operator("Witness", domain="interface")
    def witness(x):
        seen.append(x)
        return -x

    model = parse("(float[2] x) => (float[2] y) { y = Witness(x) }")
    model.graph.node[0].domain = "interface"
    model.opset_import.add(domain="interface", version=1)
    gpuconv.convert(model)
    yield from _members("gpuconv.plugins.Value", seen[0])
    yield from _members("gpuconv.plugins.Value.builder", seen[0].builder)

    model = parse("(float[m] a, float[n] b) => (float[?] y) { y = Add(a, b) }")
    yield from _fields("gpuconv.Bundle.plan()", [gpuconv.convert(model, dims={"m": (2, 4), "n": (2, 4)}).plan()])
    model = parse(GRAPH, codes=np.ones((64, 128), np.int8), scale=np.float32(0.01))
    dims = {"rows": (1, 4), "seen": (0, 8)}
    bundle = gpuconv.convert(model, targets=["webgpu", "webgl", "wasm"], dims=dims, state={"past": "present"})
    yield from _fields("gpuconv.Bundle.manifest", bundle.manifest)
    yield from _fields("gpuconv.Bundle.plan()", [bundle.plan(target) for target in ("webgpu", "webgl", "wasm")])
    with gpuconv.Device() as device, gpuconv.Session(bundle, device=device) as session:
        for thing in bundle, device, session, device.stats, device.adapter, device.zeros(1), device.kernel(KERNEL):
            yield from _members(f"gpuconv.{type(thing).__name__}", thing)
        yield from _fields("gpuconv.Adapter.limits", device.adapter.limits)
        yield from _fields("gpuconv.Session.inputs", session.inputs)
        yield from _fields("gpuconv.Session.outputs", session.outputs)


def _commands():
    for name, command in {"": cli, **cli.commands}.items():
        path = f"$ gpuconv {name}".strip()
        arguments = [p for p in command.params if isinstance(p, click.Argument)]
        labels = {p: f"argument {arguments.index(p)}" if p in arguments else p.opts[-1] for p in command.params}
        yield f"{path} requires", [label for p, label in labels.items() if p.required]
        for p, label in labels.items():
            if p in arguments:
                yield f"{path} {label}", "many" if p.nargs < 0 else "one"
                continue
            for flag in *p.opts, *p.secondary_opts:
                yield f"{path} {flag}", "switch" if p.is_flag else "value"
            if p.multiple:
                yield f"{path} {label} repeats", True
            for word in getattr(p.type, "choices", ()) or re.findall(r"\b[a-z][a-z0-9]*(?=\||$)", p.metavar or ""):
                if not (p.metavar or "").endswith(f".{word}"):
                    yield f"{path} {label} {word}", True
            stated = re.search(r"\[default: (\S+)\]", p.help or "")
            if stated or (isinstance(p.default, str | int | float) and p.default is not False):
                yield f"{path} {label} default", stated[1] if stated else str(p.default)


def _printed(command):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        assert main(command.split()) == 0
    return json.loads(text.getvalue())


def _config():
    schema = _printed("batch --schema")
    yield from _accepted("config", schema)
    for name, definition in schema["definitions"].items():
        yield from _accepted(f"config.{name}", definition)


def _accepted(path, schema):
    for kind in np.atleast_1d(schema.get("type", [])):
        yield f"{path} takes {kind}", True
    for word in schema.get("enum", ()):
        yield f"{path} takes {word!r}", True
    for option in schema.get("anyOf", ()):
        yield from _accepted(path, option)
    for name, value in schema.get("properties", {}).items():
        yield f"{path}.{name}", True
        if path == "config.gates":
            yield from _accepted(f"{path}.{name}", value)


def _surroundings():
    """Variables of the environment, extras, and the reports that have no stored example."""
    for file in PACKAGE.rglob("*.py"):
        for name in re.findall(r'"(GPUCONV_\w+)"', file.read_text("utf-8")):
            yield f"${name}", True
    for extra in tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["project"][
        "optional-dependencies"
    ]:
        yield f"gpuconv[{extra}]", True
    adapters = _printed("adapters --json -")
    for field in *adapters, *(f"adapters[].{key}" for key in adapters["adapters"][0]):
        yield f"$ gpuconv adapters --json: {field}", True
    for group in _printed("ops --json -")["operators"]:
        yield f"$ gpuconv ops --json: operators.{group}", True


def store():
    """Keep this release's interface, for later ones to be held to."""
    stem = f"{Path(__file__).with_name('interfaces')}/{gpuconv.__version__}"
    with open(f"{stem}.json", "x", encoding="utf-8") as file:
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in interface().items())
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
    for path in (PACKAGE / "runtime" / "js").glob("gpuconv*.d.ts"):
        with open(stem + path.name.removeprefix("gpuconv"), "xb") as file:
            file.write(path.read_bytes())
