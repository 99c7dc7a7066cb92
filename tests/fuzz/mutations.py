"""Small random changes to bytes, to trees of Python objects and to protobuf messages."""

import copy
import math
import struct

import numpy as np

NUMBERS = [0, 0, 1, 1, -1, -1, 2, 3, -2, 4, 5, 7, -9, 64, 255, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e30, math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "x", "../x", "a:1", "^a", "é\n\0", "\ud800", "__proto__", "9" * 5000]


def flip_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        at, way = random.randrange(len(data) + 1), random.random()
        if way < 0.7:
            data[at : at + 1] = random.randbytes(1)
        elif way < 0.85:
            del data[at : at + random.choice([1, 4, 16, len(data)])]
        else:
            data[at:at] = data[random.randrange(len(data) + 1) :][: random.choice([1, 4, 32])]
    return bytes(data)


def set_word(data, random):
    """Tensors of a few integers hold shapes, axes and paddings."""
    at = 4 * random.randrange(max(len(data) // 4, 1))
    return (data[:at] + struct.pack("<q", random.choice(NUMBERS))[:4] + data[at + 4 :])[: len(data)]


def _changed(value, others, random):
    """Another value of the same type. Half of the time, one that the model has elsewhere."""
    alike = [other for other in others if type(other) is type(value)]
    if isinstance(value, bool):
        return not value
    if alike and random.random() < 0.5:
        return copy.deepcopy(random.choice(alike))
    if isinstance(value, str) and value.lstrip("-").isdecimal():
        return str(random.choice(NUMBERS))
    if isinstance(value, np.ndarray):
        return np.frombuffer(set_word(value.tobytes(), random), value.dtype)
    if isinstance(value, bytes):
        return set_word(value, random)
    if isinstance(value, int):
        return random.choice([*NUMBERS, value + 1, value - 1, value + 4, 2 * value])
    return random.choice(FLOATS if isinstance(value, float) else TEXTS) if isinstance(value, float | str) else None


def _is_numeric(value):
    return isinstance(value, int | float | bytes | np.ndarray) or (isinstance(value, str) and value.isdecimal())


def _pick(items, value_of, random):
    """Mostly a number, since a changed name seldom gets past the reader."""
    numbers = [item for item in items if _is_numeric(value_of(item))]
    return random.choice(numbers if numbers and random.random() < 0.5 else items)


def _places(tree):
    tree = vars(tree) if hasattr(tree, "__dict__") else tree
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from _places(tree[key])


def mutate_tree(tree, random, typed=False):
    """Change, drop or repeat one part in place. Unless the format is `typed`, a part may become anything."""
    places = [(owner, key) for owner, key in _places(tree) if owner[key] is not None or not typed]
    (owner, key), way = _pick(places, lambda place: place[0][place[1]], random), random.random()
    if way < 0.1 and (isinstance(owner, list) or not typed):
        del owner[key]
    elif way < 0.2 and isinstance(owner, list):
        owner.insert(key, copy.deepcopy(owner[key]))
    elif way < 0.35 and not typed:
        owner[key] = random.choice([None, True, [], {}, [[]], *(random.choice(c) for c in (NUMBERS, FLOATS, TEXTS))])
    else:
        owner[key] = _changed(owner[key], [other[at] for other, at in places], random)


def _fields(message):
    for field, value in message.ListFields():
        for number, item in enumerate(value) if hasattr(value, "extend") else [(None, value)]:
            yield message, field.name, number, item
            if hasattr(item, "ListFields"):
                yield from _fields(item)


def mutate_message(root, random):
    fields = list(_fields(root))
    (message, name, number, value), way = _pick(fields, lambda field: field[-1], random), random.random()
    if way < 0.1 or hasattr(value, "ListFields"):
        if number is None:
            message.ClearField(name)
        elif random.random() < 0.5:
            del getattr(message, name)[number]
        else:
            getattr(message, name).append(value)
    elif number is None:
        setattr(message, name, _changed(value, [field[-1] for field in fields], random))
    else:
        getattr(message, name)[number] = _changed(value, [field[-1] for field in fields], random)
