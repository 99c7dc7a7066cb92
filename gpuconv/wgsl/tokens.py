"""WGSL text as tokens, and a cursor over them."""

import re
from typing import NamedTuple

from gpuconv.errors import UsageError

_TOKEN = re.compile(
    r"""
    (?P<blank> [\s\u200e\u200f]+ | //[^\n\v\f\r\x85\u2028\u2029]* )
  | (?P<comment> /\* )
  | (?P<number> 0[xX][0-9a-fA-F]*(?:\.[0-9a-fA-F]*)?(?:[pP][+-]?[0-9]+)?(?:l[iuf]|[iufh])?
              | (?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?:l[iuf]|[iufh])? )
  | (?P<name> (?:\w|[^\x00-\x7f\s\u200e\u200f])+ )
  | (?P<mark> -> | << | >> | && | \|\| | [<>=!]= | [-+*/%&|^~!<>=@.,:;(){}\[\]] )
    """,
    re.VERBOSE,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    kind: str  # "name", "number", "mark" or "end"
    text: str
    line: int
    at: int = 0  # in the source

    def __str__(self) -> str:
        return "the end" if self.kind == "end" else repr(self.text[:40])


def fault(line: int, message: str) -> UsageError:
    return UsageError(f"line {line} of the WGSL: {message}")


def tokenize(source: str) -> list[Token]:
    if "\0" in source:  # even in a comment, it would end the text that the device's compiler sees
        raise fault(source.count("\n", 0, source.index("\0")) + 1, "remove the null character")
    tokens, at, line = [], 0, 1
    while at < len(source):
        match = _TOKEN.match(source, at)
        if not match or (match.lastgroup == "name" and not match[0].isidentifier()):
            raise fault(line, f"{(match[0] if match else source[at])[:40]!r} is not WGSL")
        end = _comment_end(source, at, line) if match.lastgroup == "comment" else match.end()
        if match.lastgroup in ("name", "number", "mark"):
            tokens.append(Token(match.lastgroup, match[0], line, at))
        line += source.count("\n", at, end)
        at = end
    return tokens


def _comment_end(source: str, start: int, line: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(source, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    raise fault(line, "this comment is never closed; comments nest, so each /* needs its own */")


class Cursor:
    def __init__(self, tokens: list[Token], line: int = 1) -> None:
        """`line` is where an empty run of tokens stands."""
        self._left = [Token("end", "", tokens[-1].line if tokens else line), *reversed(tokens)]

    @property
    def next(self) -> Token:
        return self._left[-1]

    @property
    def done(self) -> bool:
        return len(self._left) == 1

    def take(self) -> Token:
        return self.next if self.done else self._left.pop()

    def accept(self, text: str) -> bool:
        token = self.next
        if text == ">" and token.text in (">>", ">="):  # as at the end of array<vec3<f32>>
            self._left[-1] = token._replace(text=token.text[1:])
            return True
        if token.text == text:
            self.take()
        return token.text == text

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(repr(text))

    def name(self) -> Token:
        if self.next.kind != "name":
            raise self.unexpected("a name")
        return self.take()

    def unexpected(self, wanted: str) -> UsageError:
        return fault(self.next.line, f"expected {wanted}, found {self.next}")

    def until(self, *stops: str) -> list[Token]:
        """The tokens before the first of `stops` that is outside all brackets."""
        tokens: list[Token] = []
        opened: list[Token] = []
        while opened or self.next.text not in stops:
            token = self.next
            if token.text in _CLOSERS:
                opened.append(token)
            elif opened and token.text == _CLOSERS[opened[-1].text]:
                opened.pop()
            elif opened and (self.done or token.text in _CLOSERS.values()):
                raise self.unexpected(f"{_CLOSERS[opened[-1].text]!r} to close line {opened[-1].line}")
            elif self.done or token.text in _CLOSERS.values():
                raise self.unexpected(repr(stops[0]))
            tokens.append(self.take())
        return tokens

    def inside(self, opener: str) -> list[Token]:
        self.expect(opener)
        tokens = self.until(_CLOSERS[opener])
        self.take()
        return tokens
