"""Gives `override` declarations their values, in the text itself, so that sizes which depend on them can be read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuconv.errors import UsageError, choices
from gpuconv.wgsl.module import Module
from gpuconv.wgsl.tokens import tokenize

_RANGES = {
    "bool": (0, 1),
    "i32": (-(2**31), 2**31 - 1),
    "u32": (0, 2**32 - 1),
    "f16": (-65504, 65504),
    "f32": (-3.4e38, 3.4e38),
}


def override_names(source: str) -> list[str]:
    return _names(Module(source))


def _names(module: Module) -> list[str]:
    return [name for name, declaration in module.declarations.items() if declaration.kind == "override"]


def with_overrides(source: str, values: Mapping[str, Any]) -> str:
    """Every line keeps its number."""
    if not isinstance(values, Mapping):
        raise UsageError('constants takes the values of `override` declarations by name, as in {"size": 64}')
    known = _names(module := Module(source))
    for name in values.keys() - known:
        raise UsageError(f"the WGSL has no override called {name!r}; {choices(str(name), known)}")
    tokens = tokenize(source)
    for number in reversed(range(len(tokens) - 1)):
        if tokens[number].text != "override" or (name := tokens[number + 1].text) not in values:
            continue
        end = next(token.at for token in tokens[number:] if token.text == ";")
        equals = next((token.at for token in tokens[number:] if token.text == "=" and token.at < end), end)
        value = _literal(name, module.override_type(module.declarations[name]), values[name])
        source = f"{source[:equals]} = {value}" + "\n" * source.count("\n", equals, end) + source[end:]
    return source


def _literal(name: str, kind: str, value: Any) -> str:
    value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    least, most = _RANGES.get(kind, _RANGES["f32"])
    if not isinstance(value, int | float) or not least <= value <= most or (kind[0] != "f" and value != int(value)):
        raise UsageError(f"the override {name} is {kind}, and cannot be {value!r}")
    return str(bool(value)).lower() if kind == "bool" else f"{kind}({float(value) if kind[0] == 'f' else int(value)})"
