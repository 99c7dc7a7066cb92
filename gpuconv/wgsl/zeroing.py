"""Zeroes workgroup memory in the text itself. WGSL promises that and browsers do it, but wgpu's C library does not."""

import math

from gpuconv.wgsl.entry import Entry
from gpuconv.wgsl.module import Module
from gpuconv.wgsl.syntax import Declaration, Term
from gpuconv.wgsl.tokens import fault, tokenize
from gpuconv.wgsl.uses import reached

_INDEX = "gpuconv_invocation"


def with_zeroed_workgroup(source: str, entry: Entry) -> str:
    """Every line keeps its number."""
    module = Module(source)
    function = module.declarations[entry.name]
    shared = [v for v in reached(function, module.declarations) if [t.text for t in v.space] == ["workgroup"]]
    if not shared:
        return source
    index, threads = _own_index(module, function), math.prod(entry.workgroup_size)
    try:
        zeroing = " ".join(_zero(module, v.name, v.type, (index or _INDEX, threads), 0) for v in shared if v.type)
    except RecursionError:
        raise fault(function.line, f"a workgroup variable of {function.name!r} holds itself") from None
    start = function.body[0].at
    source = f"{source[:start]}{zeroing} workgroupBarrier(); {source[start:]}"
    if index:
        return source
    tokens = tokenize(source)
    opening = next(c for a, b, c in zip(tokens, tokens[1:], tokens[2:]) if (a.text, b.text) == ("fn", entry.name))
    return f"{source[: opening.at + 1]}@builtin(local_invocation_index) {_INDEX}: u32, {source[opening.at + 1 :]}"


def _own_index(module: Module, function: Declaration) -> str | None:
    """An entry point may take each builtin only once: as a parameter, or as a member of one."""
    for parameter in function.members:
        struct = parameter.type and module.declarations.get(module.unaliased(parameter.type).text)
        members = [(f"{parameter.name}.{member.name}", member) for member in (struct.members if struct else ())]
        for name, held in (parameter.name, parameter), *members:
            if [term.text for term in held.attributes.get("builtin", ())] == ["local_invocation_index"]:
                return name
    return None


def _zero(module: Module, place: str, term: Term, team: tuple[str, int] | None, depth: int) -> str:
    """With a `team`, every invocation gets here, and they share the work. It is their index and their number."""
    term = module.unaliased(term)
    if struct := module.declarations.get(term.text):
        return " ".join(_zero(module, f"{place}.{m.name}", m.type, team, depth) for m in struct.members if m.type)
    if term.text == "array" and len(term.parts) == 2:
        (first, step), n = team or ("0u", 1), f"gpuconv_n{depth}"
        length = module.integer(term.parts[1], "an array's length", 1)
        body = _zero(module, f"{place}[{n}]", term.parts[0], None, depth + 1)
        return f"for (var {n} = {first}; {n} < {length}u; {n} += {step}u) {{ {body} }}"
    spelled = term.text + "".join(f"<{part.text}>" for part in term.parts)
    statement = (
        f"atomicStore(&{place}, {term.parts[0].text}());"
        if term.text == "atomic" and term.parts
        else f"{place} = {spelled}();"
    )
    return f"if ({team[0]} == 0u) {{ {statement} }}" if team else statement
