"""Lists the operators that can be imported."""

import onnx

from gpuconv.importers.onnx import operators, table  # noqa: F401  (importing `operators` fills the table)
from gpuconv.importers.onnx.functions import function_schema


def supported_operators() -> list[tuple[str, str]]:
    """Sorted (domain, name) pairs, where the standard's own domain is "".

    They are the table's operators, and those that the installed `onnx` defines in terms of simpler ones.
    """
    schemas = onnx.defs.get_all_schemas()
    inlined = {(s.domain, s.name) for s in schemas if function_schema(s.domain, s.name, s.since_version)}
    return sorted(inlined | set(table.OPERATORS))
