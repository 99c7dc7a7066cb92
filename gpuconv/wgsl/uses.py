"""Which of a module's names a function refers to, given that locals hide them."""

from collections import Counter
from collections.abc import Iterator

from gpuconv.wgsl.syntax import Declaration
from gpuconv.wgsl.tokens import Cursor


def reached(entry: Declaration, declarations: dict[str, Declaration]) -> list[Declaration]:
    """All that `entry` statically uses, through the functions that it calls."""
    found, waiting = {entry.name: entry}, [entry]
    while waiting:
        for name in _free_names(waiting.pop()):
            if name in declarations and name not in found:
                found[name] = declarations[name]
                if found[name].kind == "fn":
                    waiting.append(found[name])
    return list(found.values())


def _free_names(function: Declaration) -> Iterator[str]:
    cursor = Cursor(function.body, function.line)
    scopes = [[parameter.name for parameter in function.members]]
    hidden = Counter(scopes[0])
    declaring = None  # a local hides nothing until its statement ends: `let x = x;` reads the outer x
    in_header = False  # what a `for` declares lasts to the end of its body, so the two share a scope
    while not cursor.done:
        token = cursor.take()
        if token.text == ".":
            cursor.name()
        elif token.text == "@":
            if cursor.name().text == "diagnostic":
                cursor.inside("(")
        elif token.text in ("let", "var", "const"):
            if cursor.accept("<"):
                cursor.until(">")
                cursor.take()
            declaring = cursor.name().text
        elif token.text == ";" and declaring:
            scopes[-1].append(declaring)
            hidden[declaring] += 1
            declaring = None
        elif token.text in ("for", "{"):
            if not in_header:
                scopes.append([])
            in_header = token.text == "for"
        elif token.text == "}":
            hidden.subtract(scopes.pop())
        elif token.kind == "name" and not hidden[token.text]:
            yield token.text
