"""A key of a config, which stands for an option of a command: how its value is read, and spelt as flags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from yaml import MappingNode, Node, SequenceNode

from gpuconv.batch.document import Document, is_blank, is_null, items
from gpuconv.errors import UsageError, choices
from gpuconv.options import parse_range, parse_shape
from gpuconv.sources.names import is_name
from gpuconv.target import Limits

_SWITCHES = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_DEEPEST_LIST = 6
_PAIR_CHECKS: dict[str, Callable[[str, str], object]] = {
    "shapes": parse_shape,
    "dims": parse_range,
    "limit": lambda name, value: Limits().override({name: value}),
}


@dataclass(frozen=True)
class Key:
    """A value is a bool for the form `switch`, text for `one`, a list for `many`, and a dict for `pairs`."""

    name: str
    flag: str
    form: str
    commands: tuple[str, ...]
    help: str
    off_flag: str | None = None
    words: tuple[str, ...] = ()  # values with a meaning of their own, in any letter case
    only_words: bool = False
    path: str = "never"  # or always, or maybe: if such a file exists
    commas: bool = False  # its one value has parts, as in R,G,B, and so may be written as a list
    number: str | None = None  # integer or number, as JSON Schema has it
    check: Callable[[str], object] = field(default=str, compare=False)  # raises UsageError

    def values(self, value: Any) -> list[str]:
        """What follows the flag, each time that it is given."""
        if self.form == "pairs":
            return [f"{name}={text}" for name, text in value.items()]
        return value if self.form == "many" else [value]

    def arguments(self, value: Any) -> list[str]:
        if self.form == "switch":
            return [self.flag] if value else [self.off_flag] if self.off_flag else []
        return [f"{self.flag}={text}" for text in self.values(value)]


Keys = Mapping[str, Key]


def find_key(keys: Keys, name: str) -> Key | None:
    """By its name, or as its flag is spelt."""
    name = name.replace("-", "_")
    return keys.get(name) or next((key for key in keys.values() if key.flag[2:].replace("-", "_") == name), None)


def read_value(document: Document, key: Key, node: Node) -> Any:
    """None, where the config says null to undo a default."""
    if is_null(node):
        return None
    if key.form == "switch":
        return read_switch(document, key.name, node)
    if key.form == "pairs":
        return _read_pairs(document, key, node)
    if key.form == "many":
        return list(dict.fromkeys(text for item in items(node) for text in _read_several(document, key, item)))
    if key.commas:
        return ",".join(document.text(item, f"an item of {key.name}") for item in items(node))
    if isinstance(node, SequenceNode) and len(node.value) > 1 and key.words:
        raise document.error(node, f"{key.name} takes one value; to try several, put it under `matrix:`")
    return _read_one(document, key, document.text(node, key.name), node)


def read_switch(document: Document, name: str, node: Node) -> bool:
    if (text := document.text(node, name).lower()) not in _SWITCHES:
        raise document.error(node, f"{name} cannot be {node.value!r}; write true or false")
    return _SWITCHES[text]


def _read_several(document: Document, key: Key, node: Node) -> list[str]:
    text = document.text(node, f"an item of {key.name}")
    return [_read_one(document, key, part, node) for part in (text.split(",") if key.only_words else [text])]


def _read_one(document: Document, key: Key, text: str, node: Node) -> str:
    if (word := text.strip().lower()) in key.words:
        return word
    if key.path == "always" or (key.path == "maybe" and _is_file(document, text)):
        return str(document.locate(text))
    if key.only_words or (key.words and key.path == "maybe"):
        or_file = "" if key.only_words else ", or give a file that exists"
        raise document.error(node, f"{key.name} cannot be {text!r}; {choices(word, key.words)}{or_file}")
    with document.at(node):
        key.check(text)
    return text


def _is_file(document: Document, text: str) -> bool:
    try:
        return document.locate(text).is_file()
    except OSError:  # a node's name may be longer than a file's
        return False


def _read_pairs(document: Document, key: Key, node: Node) -> dict[str, str | None]:
    pairs: dict[str, str | None] = {}
    for item in items(node):
        if isinstance(item, MappingNode):
            found = [
                (name, None if is_null(value) and not is_blank(value) else _spell(document, key, value), value)
                for name, (_, value) in document.entries(item, key.name).items()
            ]
        else:
            name, equals, text = document.text(item, f"an item of {key.name}").rpartition("=")
            if not name or not equals:
                raise document.error(item, f"{key.name} must give each value a name, as in {{NAME: {item.value}}}")
            found = [(name, text, item)]
        for name, value, place in found:
            if name in pairs:
                raise document.error(place, f"{key.name} has {name!r} twice; keep one of them")
            with document.at(place):
                pairs[name] = None if value is None else _check_pair(document, key, name, value)
    return pairs


def _spell(document: Document, key: Key, node: Node, depth: int = 0) -> str:
    """A value as it is typed after NAME= on the command line."""
    if not isinstance(node, SequenceNode) or depth == _DEEPEST_LIST:
        return document.text(node, f"an entry of {key.name}")
    parts = [_spell(document, key, item, depth + 1) for item in node.value]
    if key.name == "dims":
        return ":".join(["..".join(parts[:2]), *parts[2:]])
    return f"[{','.join(parts)}]"


def _check_pair(document: Document, key: Key, name: str, text: str) -> str:
    if key.name in _PAIR_CHECKS:
        _PAIR_CHECKS[key.name](name, text)
    elif not text:
        raise UsageError(f"{key.name} gives {name!r} no value")
    is_path = key.path == "always" or text.lower().endswith((".npy", ".npz"))
    return str(document.locate(text)) if is_path and not is_name(text) else text
