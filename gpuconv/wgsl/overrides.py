"""Gives `override` declarations their values, in the text itself, so that sizes which depend on them can be read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuconv.errors import UsageError, choices
from gpuconv.wgsl.syntax import parse
from gpuconv.wgsl.tokens import tokenize


def override_names(source: str) -> list[str]:
    return [name for name, declaration in parse(source)[0].items() if declaration.kind == "override"]


def with_overrides(source: str, values: Mapping[str, Any]) -> str:
    """Every line keeps its number."""
    if not isinstance(values, Mapping):
        raise UsageError('constants takes the values of `override` declarations by name, as in {"size": 64}')
    known = override_names(source)
    for name in values.keys() - known:
        raise UsageError(f"the WGSL has no override called {name!r}; {choices(str(name), known)}")
    tokens = tokenize(source)
    for number in reversed(range(len(tokens) - 1)):
        if tokens[number].text != "override" or (name := tokens[number + 1].text) not in values:
            continue
        end = next(token.at for token in tokens[number:] if token.text == ";")
        equals = next((token.at for token in tokens[number:] if token.text == "=" and token.at < end), end)
        value, default = _literal(name, values[name]), source[equals + 1 : end]
        if tokens[number + 2].text == ":" or isinstance(values[name], bool | np.bool_):
            value += "\n" * default.count("\n")
        else:
            value = f"({default}) * 0 + {value}"  # the default is all that gives the type
        source = f"{source[:equals]} = {value}{source[end:]}"
    return source


def _literal(name: str, value: Any) -> str:
    value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    if not isinstance(value, int | float) or (isinstance(value, float) and not math.isfinite(value)):
        raise UsageError(f"the override {name} takes a finite number or a bool, not {value!r}")
    return repr(value).lower()
