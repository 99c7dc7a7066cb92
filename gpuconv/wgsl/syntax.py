"""A module's declarations. Function bodies stay as tokens, since the device's compiler is the one that checks them."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuconv.wgsl.tokens import Cursor, Token, fault, tokenize

_LEVELS = ["||", "&&", "|", "^", "&", "== != < > <= >=", "<< >>", "+ -", "* / %"]
_PRECEDENCE = {mark: level for level, marks in enumerate(_LEVELS) for mark in marks.split()}


class Term(NamedTuple):
    """An expression or a type, which WGSL spells alike.

    A "name" has its template arguments as parts, a "call" its callee and then its arguments, and a "member" or an
    "operator" its operands. A "number" has none.
    """

    kind: str
    text: str
    line: int
    parts: tuple["Term", ...] = ()


@dataclass
class Declaration:
    kind: str  # its keyword, or "member" for a struct's member or a function's parameter
    name: str
    line: int
    attributes: dict[str, tuple[Term, ...]]
    space: tuple[Term, ...] = ()
    type: Term | None = None
    members: list["Declaration"] = field(default_factory=list)
    body: list[Token] = field(default_factory=list)  # a function's statements, or an initialiser


def parse(source: str) -> tuple[dict[str, Declaration], frozenset[str]]:
    """The declarations by name, and the extensions that are enabled."""
    cursor = Cursor(tokenize(source))
    declarations: dict[str, Declaration] = {}
    enables: set[str] = set()
    while not cursor.done:
        try:
            if cursor.accept("enable"):
                enables.update(term.text for term in _terms(cursor, ";"))
            elif cursor.next.text in ("requires", "diagnostic", "const_assert", ";"):
                cursor.until(";")
                cursor.take()
            else:
                found = _declaration(cursor)
                if (first := declarations.setdefault(found.name, found)) is not found:
                    raise fault(found.line, f"{found.name!r} is already declared on line {first.line}")
        except RecursionError:
            raise fault(cursor.next.line, "this is nested too deeply") from None
    return declarations, frozenset(enables)


def initialiser(declaration: Declaration) -> Term:
    cursor = Cursor(declaration.body, declaration.line)
    term = _expression(cursor)
    if not cursor.done:
        raise cursor.unexpected("';'")
    return term


def _declaration(cursor: Cursor) -> Declaration:
    attributes = _attributes(cursor)
    if cursor.next.text not in ("fn", "struct", "alias", "var", "const", "override"):
        raise cursor.unexpected("fn, struct, alias, var, const or override")
    kind = cursor.take().text
    space = _terms(cursor, ">") if kind == "var" and cursor.accept("<") else ()
    name = cursor.name()
    found = Declaration(kind, name.text, name.line, attributes, space)
    if kind == "struct":
        found.members = _members(cursor, "{", "}")
    elif kind == "fn":
        found.members = _members(cursor, "(", ")")
        if cursor.accept("->"):
            _attributes(cursor)
            _type(cursor)
        _attributes(cursor)
        found.body = cursor.inside("{")
    else:
        if cursor.accept("=" if kind == "alias" else ":"):
            found.type = _type(cursor)
        if kind != "alias" and cursor.accept("="):
            found.body = cursor.until(";", "@", "fn", "struct", "alias", "var", "const", "override")
        cursor.expect(";")
    return found


def _members(cursor: Cursor, opener: str, closer: str) -> list[Declaration]:
    members = []
    cursor.expect(opener)
    while not cursor.accept(closer):
        attributes, name = _attributes(cursor), cursor.name()
        cursor.expect(":")
        members.append(Declaration("member", name.text, name.line, attributes, type=_type(cursor)))
        if cursor.next.text != closer:
            cursor.expect(",")
    return members


def _attributes(cursor: Cursor) -> dict[str, tuple[Term, ...]]:
    attributes = {}
    while cursor.accept("@"):
        name = cursor.name().text
        attributes[name] = _terms(cursor, ")") if cursor.accept("(") else ()
    return attributes


def _terms(cursor: Cursor, closer: str) -> tuple[Term, ...]:
    terms = []
    while not cursor.accept(closer):
        terms.append(_expression(cursor, templated=closer == ">"))
        if not cursor.accept(","):
            cursor.expect(closer)
            break
    return tuple(terms)


def _type(cursor: Cursor) -> Term:
    name = cursor.name()
    return Term("name", name.text, name.line, _terms(cursor, ">") if cursor.accept("<") else ())


def _expression(cursor: Cursor, level: int = 0, templated: bool = False) -> Term:
    left = _operand(cursor)
    while _PRECEDENCE.get(cursor.next.text, -1) >= level and not (templated and cursor.next.text[0] == ">"):
        mark = cursor.take()
        right = _expression(cursor, _PRECEDENCE[mark.text] + 1, templated)
        left = Term("operator", mark.text, mark.line, (left, right))
    return left


def _operand(cursor: Cursor) -> Term:
    token = cursor.next
    if token.text in ("-", "~", "!"):
        return Term("operator", cursor.take().text, token.line, (_operand(cursor),))
    if cursor.accept("("):
        term = _expression(cursor)
        cursor.expect(")")
    elif token.kind == "number":
        term = Term("number", cursor.take().text, token.line)
    elif token.kind == "name":
        term = _type(cursor) if _takes_template(token.text) else Term("name", cursor.take().text, token.line)
        if cursor.accept("("):
            term = Term("call", token.text, token.line, (term, *_terms(cursor, ")")))
    else:
        raise cursor.unexpected("an expression")
    while cursor.next.text in (".", "["):
        if cursor.take().text == ".":
            term = Term("member", cursor.name().text, token.line, (term,))
        else:
            term = Term("operator", "[]", token.line, (term, _expression(cursor)))
            cursor.expect("]")
    return term


def _takes_template(name: str) -> bool:
    """Whether a `<` after this name opens a list. Only predeclared names take one."""
    return bool(re.fullmatch(r"vec[234]|mat[234]x[234]|array|atomic|ptr|bitcast|texture_\w+", name))
