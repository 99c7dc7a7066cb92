"""How a node's inputs and attributes reach the function that builds its operator.

Positional parameters are the node's inputs (None where omitted) and keyword-only parameters are its attributes.
One more keyword, `node`, gives access to the importer's context.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

from gpuconv.errors import ModelError, UnsupportedError

# Attributes, ranks and structures that a format forbids surface as these.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


_signature = cache(inspect.signature)


def attribute_names(function: Callable[..., Any]) -> frozenset[str]:
    parameters = _signature(function).parameters.values()
    return frozenset(p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.name != "node")


def call(
    function: Callable[..., Any],
    context: object,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    *,
    more_attributes: Collection[str] = (),
    gaps: bool = False,
) -> list[Any]:
    """The results. With `gaps`, inputs that go to a `*parameter` may be omitted too."""
    signature = _signature(function)
    parameters, known = signature.parameters, attribute_names(function).union(more_attributes)
    for name in attributes:
        if name not in known:
            raise UnsupportedError(f"the attribute {name!r} is not supported")
    keywords = {**attributes, "node": context} if "node" in parameters else attributes
    try:
        bound = signature.bind(*inputs, **keywords)
    except TypeError as error:
        raise ModelError(f"wrong inputs or attributes: {error}") from None
    for name, value in bound.arguments.items():
        given = value if parameters[name].kind == inspect.Parameter.VAR_POSITIONAL and not gaps else [value]
        is_needed = name not in keywords and parameters[name].default is inspect.Parameter.empty
        if is_needed and any(part is None for part in given):
            raise ModelError(f"the input {name!r} is missing")
    result = function(*inputs, **keywords)
    return list(result) if isinstance(result, list | tuple) else [result]
