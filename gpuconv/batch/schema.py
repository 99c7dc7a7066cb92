"""The JSON Schema of a config, for editors. It is made from the same keys that the reader uses."""

import re
from typing import Any

from gpuconv.batch.config import MODEL_KEYS, OWN_KEYS
from gpuconv.batch.gates import GATES
from gpuconv.batch.keys import Key, Keys

Schema = dict[str, Any]

_SCALAR = ["string", "number"]


def schema(keys: Keys) -> Schema:
    own: dict[str, Schema] = {
        "gates": _mapping({name: {"description": g.help, "type": [*_SCALAR, "null"]} for name, g in GATES.items()}),
        "matrix": _mapping({name: _one_or_list(_ref(name)) for name in keys}),
        "timeout": {"type": _SCALAR},
        "verify": {"type": "boolean"},
        "profile": {"type": "boolean"},
    }
    definitions = {name: _described(key.help, _value(key, keys)) for name, key in keys.items()}
    definitions |= {name: _described(text, own[name]) for name, text in OWN_KEYS.items()}
    settings = {name: _ref(name) for name in definitions}
    identity = {name: {"description": text, "type": _SCALAR} for name, text in MODEL_KEYS.items()}
    definitions["model"] = {"anyOf": [{"type": "string"}, {**_mapping(identity | settings), "required": ["path"]}]}
    top = {
        "defaults": {"description": "Keys that hold for every model.", **_mapping(settings)},
        "models": {"description": "The models, each with a path and any keys.", **_one_or_list(_ref("model"))},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "gpuconv config",
        **_mapping(top | identity | settings),
        "patternProperties": {r"^(x-|\.|\$schema$)": {}},
        "definitions": definitions,
    }


def _value(key: Key, keys: Keys) -> Schema:
    if key.form == "switch":
        return {"type": "boolean"}
    if key.form == "pairs":
        return _one_or_list({"type": ["object", "string"], "pattern": "="})
    one: Schema = {"type": [key.number, "string"] if key.number else _SCALAR}
    if key.words:  # the list is for completion, and the pattern lets any letter case through
        any_case = "|".join(re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", word) for word in key.words)
        other = {"type": "string", "pattern": f"^({any_case})$"} if key.only_words else one
        one = {"anyOf": [{"enum": list(key.words)}, other]}
    if (twin := keys.get(key.name.removesuffix("s"))) and twin.form == "pairs":
        one = {"anyOf": [one, {"type": "object"}]}
    return _one_or_list(one) if key.form == "many" or key.commas else one


def _described(text: str, value: Schema) -> Schema:
    return {"description": " ".join(text.split()), "anyOf": [value, {"type": "null"}]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _mapping(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _one_or_list(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}
