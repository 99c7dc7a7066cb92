"""What a module's names mean. Each is worked out when it is first needed, so their order does not matter."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpuconv.errors import UsageError
from gpuconv.wgsl import constants
from gpuconv.wgsl.syntax import Declaration, Term, initialiser, parse
from gpuconv.wgsl.tokens import fault
from gpuconv.wgsl.types import SCALARS, Array, Matrix, Member, Scalar, Struct, Type, Vector

T = TypeVar("T")
MAX_DEPTH = 24  # WGSL promises 15
MAX_BYTES = 1 << 32
MAX_CONSTANT_ELEMENTS = 1 << 16
_SHAPED = re.compile(r"(?:vec|mat([234])x)([234])([fhiu]?)")


class Module:
    def __init__(self, source: str) -> None:
        self.declarations, self.enables = parse(source)
        self._known: dict[str, Any] = {}

    def _once(self, declaration: Declaration, work: Callable[[Declaration], T]) -> T:
        if declaration.name not in self._known:
            self._known[declaration.name] = None
            self._known[declaration.name] = work(declaration)
        if self._known[declaration.name] is None:
            raise fault(declaration.line, f"{declaration.name!r} is defined in terms of itself")
        return self._known[declaration.name]

    def attribute(self, declaration: Declaration, name: str, least: int, default: int | None = None) -> int:
        terms = declaration.attributes.get(name)
        if terms is None and default is not None:
            return default
        if terms is None or len(terms) != 1:
            raise fault(declaration.line, f"{declaration.name!r} needs @{name}(N)")
        return self.integer(terms[0], f"@{name}", least)

    # Types

    def type(self, term: Term) -> Type:
        found = self._type(self.unaliased(term))
        if found.depth > MAX_DEPTH or found.size > MAX_BYTES:
            raise fault(term.line, f"{term.text!r} is over 4 GiB, or nested more than {MAX_DEPTH} deep")
        return found

    def unaliased(self, term: Term) -> Term:
        alias = self.declarations.get(term.text)
        if alias and alias.kind == "alias" and (target := alias.type):
            return self._once(alias, lambda _: self.unaliased(target))
        return term

    def _type(self, term: Term) -> Type:
        name, parts = term.text, term.parts
        if term.kind != "name":
            raise fault(term.line, f"expected a type, found {name!r}")
        if declared := self.declarations.get(name):
            if declared.kind != "struct":
                raise fault(term.line, f"{name!r} is not a type")
            return self._once(declared, self._struct)
        if name in SCALARS and not parts:
            return Scalar(name)
        if name == "atomic" and len(parts) == 1:
            return self._scalar(parts[0])
        if name == "array" and len(parts) in (1, 2):
            element = self.type(parts[0])
            if element.runtime_sized:
                raise fault(term.line, "an array's elements need a fixed size")
            return Array(element, self.integer(parts[1], "an array's length", 1) if parts[1:] else None)
        if (shaped := _SHAPED.fullmatch(name)) and len(parts) == (not shaped[3]):
            column = Vector(self._scalar(parts[0]) if parts else Scalar(constants.SUFFIXES[shaped[3]]), int(shaped[2]))
            return Matrix(column, int(shaped[1])) if shaped[1] else column
        if name == "bool":
            raise fault(term.line, "a buffer cannot hold bool; use u32")
        if name.startswith(("texture_", "sampler", "binding_array")):
            raise fault(term.line, f"a kernel cannot bind a {name}; pass the data in a var<storage>")
        if shaped or name in ("array", "atomic", *SCALARS):
            raise fault(term.line, f"{name!r} has the wrong number of arguments in <>")
        raise fault(term.line, f"{name!r} is not a type that a buffer can hold")

    def _scalar(self, term: Term) -> Scalar:
        if not isinstance(found := self.type(term), Scalar):
            raise fault(term.line, f"expected a scalar type, found {term.text!r}")
        return found

    def _struct(self, struct: Declaration) -> Type:
        members: dict[str, Member] = {}
        for member in struct.members:
            assert member.type
            held = self.type(member.type)
            align = self.attribute(member, "align", held.align, held.natural_align)
            if align & (align - 1):
                raise fault(member.line, f"@align must be a power of two, not {align}")
            if member.name in members:
                raise fault(member.line, f"{struct.name!r} has two members called {member.name!r}")
            if held.runtime_sized and (member is not struct.members[-1] or isinstance(held, Struct)):
                raise fault(member.line, "an array with no length must be the last member of the outermost struct")
            members[member.name] = Member(member.name, held, align, self.attribute(member, "size", held.size, 0))
        if not members:
            raise fault(struct.line, f"{struct.name!r} has no members")
        return Struct(tuple(members.values()))

    # Values

    def integer(self, term: Term, what: str, least: int) -> int:
        try:
            with np.errstate(all="raise", under="ignore"):
                value = self._value(term)
        except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError):
            # numpy is the type checker here: whatever it refuses, WGSL does too.
            raise fault(term.line, f"{what} is not a valid constant expression") from None
        if isinstance(value, dict) or value.ndim or value.dtype.kind not in "iu":
            raise fault(term.line, f"{what} must be an integer")
        if value < least:
            raise fault(term.line, f"{what} must be at least {least}, not {value}")
        return int(value)

    def override_type(self, override: Declaration) -> str:
        """As it is declared, or else as its default is."""
        if override.type:
            return self.unaliased(override.type).text
        try:
            dtype = self._constant(override).dtype
        except (UsageError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError):
            raise fault(
                override.line, f"give {override.name!r} a type, as in `override {override.name}: f32`"
            ) from None
        return "bool" if dtype.kind == "b" else f"{dtype.kind}{min(8 * dtype.itemsize, 32)}"

    def _value(self, term: Term) -> Any:
        """An array, or a dict for a struct."""
        if term.kind == "number":
            return constants.number(term.text)
        if term.kind == "operator":
            return constants.operate(term.text, [self._value(part) for part in term.parts])
        if term.kind == "call":
            return self._call(self.unaliased(term.parts[0]), [self._value(part) for part in term.parts[1:]])
        if term.kind == "member":
            whole = self._value(term.parts[0])
            if isinstance(whole, dict):
                return whole[term.text]
            lanes = ["xyzwrgba".index(letter) % 4 for letter in term.text[:4]]
            return whole[lanes if lanes[1:] else lanes[0]]
        if term.text in ("true", "false"):
            return np.array(term.text == "true")
        declared = self.declarations.get(term.text)
        if not declared or declared.kind not in ("const", "override"):
            raise fault(term.line, f"{term.text!r} is not a const or an override")
        return self._once(declared, self._constant)

    def _constant(self, constant: Declaration) -> Any:
        if not constant.body:
            raise fault(
                constant.line, f"{constant.name!r} needs a value, as in `{constant.kind} {constant.name} = 64;`"
            )
        value = self._value(initialiser(constant))
        dtype = self._dtype(constant.type) if constant.type else None
        return value if dtype is None else value.astype(dtype)

    def _dtype(self, term: Term) -> np.dtype | None:
        """The scalar type that a type's spelling gives, if it gives one."""
        term = self.unaliased(term)
        if term.parts:
            return self._dtype(term.parts[0])
        if shaped := _SHAPED.fullmatch(term.text):
            return SCALARS.get(constants.SUFFIXES.get(shaped[3], ""))
        return np.dtype(bool) if term.text == "bool" else SCALARS.get(term.text)

    def _call(self, callee: Term, arguments: list[Any]) -> Any:
        name, dtype = callee.text, self._dtype(callee)
        declared = self.declarations.get(name)
        if declared and declared.kind == "struct":
            return {member.name: value for member, value in zip(declared.members, arguments, strict=True)}
        if declared:
            raise fault(callee.line, f"a constant cannot call {name!r}")
        if name in constants.FUNCTIONS:
            return constants.call(name, arguments)
        if name == "bitcast":
            (value,) = arguments
            return value.astype(f"{value.dtype.kind}4").view(dtype)
        if sum(argument.size for argument in arguments) > MAX_CONSTANT_ELEMENTS:
            raise fault(callee.line, "this constant is too large to work out; give the size as a number")
        if name == "array":
            value = np.stack(constants.unify(arguments))
        elif (shaped := _SHAPED.fullmatch(name)) and not shaped[1]:
            value = np.broadcast_to(np.hstack(constants.unify(arguments or [np.array(0)])), int(shaped[2]))
        elif name == "bool" or name in SCALARS:
            (value,) = arguments or [np.array(0)]
        else:
            raise fault(callee.line, f"gpuconv cannot work out {name}() in a size; give the size as a number")
        return value if dtype is None else value.astype(dtype)
