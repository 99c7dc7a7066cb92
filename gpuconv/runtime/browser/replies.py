"""Checks on what a page returns."""

from typing import Any

from gpuconv.errors import DeviceError

_MOST_MS = 1e8


def malformed(what: str) -> DeviceError:
    return DeviceError(f"the browser's reply has no valid {what}; open the address in another one")


def as_text(value: Any, most: int = 80) -> str:
    """One line, with nothing that a terminal would act on."""
    text = value[:most] if isinstance(value, str) else ""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def as_mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise malformed(what)
    return value


def as_times(value: Any, least: int, most: int | None = None) -> list[float]:
    """So many numbers of milliseconds."""
    if not isinstance(value, list) or not least <= len(value) <= (most or least):
        raise malformed("list of times")
    if not all(type(ms) in (int, float) and 0 <= ms <= _MOST_MS for ms in value):
        raise malformed("times")
    return list(map(float, value))


def as_shape(value: Any, largest: list[int]) -> tuple[int, ...]:
    if not isinstance(value, list) or len(value) != len(largest):
        raise malformed("shape")
    if not all(type(size) is int and 0 <= size <= most for size, most in zip(value, largest)):
        raise malformed("shape")
    return tuple(value)
