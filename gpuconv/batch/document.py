"""A YAML file as nodes that know their lines.

Scalars stay text until their key says what they are. YAML's own guesses would read 1e-4 as text, an input
called `on` as true, and the shape 0x3 as a number.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gpuconv.caps import MAX_DEPTH, MAX_YAML_BYTES, MAX_YAML_EXPANDED
from gpuconv.errors import Error, UsageError
from gpuconv.text import decode

_MERGE, _NULL = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:null"
_ESCAPE = re.compile(r'["\\/ \r\n\0]|x[89A-Fa-f][\dA-Fa-f]|u[\dA-Fa-f]{4}|U00[\dA-Fa-f]{6}')

Entries = dict[str, tuple[ScalarNode, Node]]


class ConfigError(UsageError):
    """A mistake in a config. The message starts with the file and the line."""


class _Loader(yaml.SafeLoader):
    @property  # type: ignore[misc]
    def ESCAPE_REPLACEMENTS(self) -> Any:
        r"""In "models\new.onnx", the backslash is part of a path, and not the start of a newline."""
        if _ESCAPE.match(self.prefix(9)):
            return yaml.SafeLoader.ESCAPE_REPLACEMENTS
        return {self.peek(): "\\" + self.peek()}


class Document:
    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.absolute().parent
        self._entries: dict[Node, Entries | None] = {}
        try:
            with path.open("rb") as file:
                data = file.read(MAX_YAML_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}; check the path") from None
        if len(data) > MAX_YAML_BYTES:
            raise ConfigError(f"{path} is larger than a config may be, {MAX_YAML_BYTES:,} bytes; check the path")
        text = decode(data)
        try:
            documents = [node for node in yaml.compose_all(text, _Loader) if not is_null(node)]
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text) from None
        except (yaml.YAMLError, RecursionError, ValueError):
            raise ConfigError(f"{path} is not YAML text; give the path of a config") from None
        if not documents:
            raise ConfigError(f"{path} is empty; list your models under `models:`")
        if len(documents) > 1:
            raise self.error(documents[1], "a second document starts here; remove the --- before it")
        self.root: Node = documents[0]
        self._measure(self.root, 0, {})

    def _measure(self, node: Node, depth: int, known: dict[Node, tuple[int, int]]) -> tuple[int, int]:
        """The characters and the levels that a node stands for. Aliases of aliases grow exponentially."""
        if isinstance(node, ScalarNode):
            return 1 + len(node.value), 0
        if depth + known.get(node, (0, 0))[1] > MAX_DEPTH:
            raise self.error(node, f"values and aliases nest more than {MAX_DEPTH} deep here; flatten them")
        if node not in known:
            known[node] = 0, 0  # a node that holds itself is refused where it is read
            children = node.value if isinstance(node, SequenceNode) else chain.from_iterable(node.value)
            parts = [(1, 0), *(self._measure(child, depth + 1, known) for child in children)]
            known[node] = sum(size for size, _ in parts), 1 + max(levels for _, levels in parts)
            if known[node][0] > MAX_YAML_EXPANDED:
                raise self.error(node, f"the aliases here expand to over {MAX_YAML_EXPANDED:,} characters; use fewer")
        return known[node]

    def _syntax_error(self, error: yaml.MarkedYAMLError, text: str) -> ConfigError:
        assert error.problem_mark
        number = error.problem_mark.line
        line = [*text.splitlines(), ""][min(number, len(text.splitlines()))]
        fix = "check the indentation, brackets and quotes"
        if "\t" in line:
            fix = "use spaces, not tabs"
        elif line.startswith("```"):
            fix = "remove the ``` lines around the config"
        elif re.search(r"[:-]\s+\*[*./]", line):
            fix = "put quotes around a pattern that starts with *"
        return ConfigError(f"{self.path}, line {number + 1}: {error.problem}; {fix}")

    def error(self, node: Node, message: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {node.start_mark.line + 1}: {message}")

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        """Give an error that arises from a value the line of that value."""
        try:
            yield
        except ConfigError:
            raise
        except Error as error:
            raise self.error(node, str(error)) from None

    def entries(self, node: Node, what: str) -> Entries:
        """A mapping's keys and values, with `<<` merged in. A key may override a merged one, but not repeat."""
        if is_null(node):
            return {}
        if not isinstance(node, MappingNode):
            raise self.error(node, f"{what} must hold keys with values, as in `key: value`")
        if node in self._entries:
            if (known := self._entries[node]) is None:
                raise self.error(node, "this anchor is merged into itself; remove its <<")
            return known
        self._entries[node] = None
        merged: Entries = {}
        own: Entries = {}
        for key, value in node.value:
            if key.tag == _MERGE:
                for parent in items(value):
                    merged = {**self.entries(parent, "<<"), **merged}
                continue
            name = self.text(key, "a key")
            if node.flow_style and is_blank(value):
                fix = "put a space after a colon, and quotes or [ ] around a value that has commas"
                raise self.error(key, f"{name!r} has no value; {fix}")
            if name in own:
                raise self.repeated(key, own[name][0])
            own[name] = key, value
        self._entries[node] = found = {name: entry for name, entry in merged.items() if name not in own} | own
        return found

    def repeated(self, key: Node, first: Node) -> ConfigError:
        return self.error(key, f"the key {key.value!r} repeats line {first.start_mark.line + 1}; keep one of them")

    def unknown(self, key: Node, known: Iterable[str], where: str = "") -> ConfigError:
        [nearest] = get_close_matches(key.value.lower(), list(known), n=1, cutoff=0)
        return self.error(key, f"unknown key {key.value!r}{where}; the nearest valid key is {nearest!r}")

    def text(self, node: Node, what: str) -> str:
        if not isinstance(node, ScalarNode):
            raise self.error(node, f"{what} takes one value, not a list or a mapping")
        if "\0" in node.value or re.search("[\ud800-\udfff]", node.value):
            raise self.error(node, f"{what} holds a character that is not text")
        return node.value

    def locate(self, text: str) -> Path:
        """A path, relative to this file, with slashes either way."""
        path = Path(text.replace("\\", "/"))
        return self.folder / (path.expanduser() if path.parts[:1] == ("~",) else path)


def is_null(node: Node) -> bool:
    return node.tag == _NULL


def is_blank(node: Node) -> bool:
    return is_null(node) and not node.value


def items(node: Node) -> list[Node]:
    """A list's items. One value needs no list around it."""
    return node.value if isinstance(node, SequenceNode) else [] if is_null(node) else [node]
