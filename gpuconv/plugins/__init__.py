"""Operators that a user adds by name, to models of any format."""

import runpy
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from gpuconv.errors import Error, UsageError
from gpuconv.ir import builder as ir
from gpuconv.ir import ops
from gpuconv.plugins.shader import ShaderOperator
from gpuconv.plugins.values import Builder, Value

__all__ = ["Value", "operator", "ops", "wgsl_operator"]

F = TypeVar("F", bound=Callable[..., Any])

_REGISTERED: dict[tuple[str | None, str], Callable[..., list[ir.Value]]] = {}


def operator(name: str, *, domain: str | None = None) -> Callable[[F], F]:
    """Register a function of tensors, for every target. It replaces any operator of that name.

    Positional parameters are a node's inputs, and keywords its attributes. With no `domain`, any ONNX domain matches.
    """
    _require_name(name)

    def register(function: F) -> F:
        @wraps(function)
        def build(*inputs: ir.Value | None, **attributes: Any) -> list[ir.Value]:
            if not (given := list(filter(None, inputs))):
                raise UsageError("a plugin's operator needs at least one input")
            builder = Builder(given[0].builder)
            values = [value and Value(value, builder) for value in inputs]
            with _blaming("the plugin"):
                result = function(*values, **attributes)
            results = list(map(builder._result, result if isinstance(result, list | tuple) else [result]))
            if None in results:
                raise UsageError("the plugin must return tensors that are computed from its inputs, not arrays")
            return list(filter(None, results))

        _REGISTERED[domain, name] = build
        return function

    return register


def wgsl_operator(
    name: str,
    source: str,
    entry: str | None = None,
    *,
    domain: str | None = None,
    shape: Callable[..., Any] | None = None,
    threads: Callable[..., Any] | None = None,
    params: Callable[..., Any] | None = None,
) -> None:
    """Register a WGSL kernel, for WebGPU. Its read-only bindings take a node's inputs, and its writable one the result.

    `shape`, `threads` and `params` take the inputs' shapes and the attributes. They give the result's shape (by
    default the first input's), the invocations (one for each element), and the uniform's value (the attributes,
    and the number of elements in a member called `count`).
    """
    _require_name(name)
    shader = ShaderOperator(source, entry, shape, threads, params)

    def build(*inputs: ir.Value, **attributes: Any) -> list[ir.Value]:
        with _blaming("the plugin"):
            return [shader.build(*inputs, **attributes)]

    _REGISTERED[domain, name] = build


def _require_name(name: Any) -> None:
    if not isinstance(name, str):
        raise UsageError('an operator takes the name that the model uses, as in @gpuconv.operator("Swish")')


def find(name: str, domain: str | None = None) -> Callable[..., list[ir.Value]] | None:
    return _REGISTERED.get((domain, name)) or _REGISTERED.get((None, name))


def load(path: Path) -> None:
    """Run a Python file, which registers its operators."""
    if not path.is_file():
        raise UsageError(f"the plugin {path} does not exist; give the path of a Python file")
    with _blaming(f"the plugin {path}"):
        runpy.run_path(str(path), run_name="gpuconv_plugin")


@contextmanager
def _blaming(who: str) -> Iterator[None]:
    """The fault is in the user's code, so the error names their line."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        home = Path(__file__).parents[1]
        frames = [f for f in traceback.extract_tb(error.__traceback__) if home not in Path(f.filename).parents]
        own = next((f for f in frames if Path(f.filename).is_file() and "contextlib" not in f.filename), None)
        where = f" at {own.filename}, line {own.lineno}" if own else ""
        raise UsageError(f"{who} failed{where}: {type(error).__name__}: {error}") from error
