"""Numbers with units, as people write them."""

import re
from collections.abc import Mapping

from gpuconv.errors import UsageError
from gpuconv.target import BYTE_UNITS

_SECONDS = {"us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_LONGEST_NUMBER = 100  # characters; a longer one might be infinite as a float


def _quantity(text: str, what: str, units: Mapping[str, float], examples: str) -> float:
    match = re.fullmatch(r"\+?((?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(\D*)", text.strip().lower())
    if not match or match[2] not in units or len(match[1]) > _LONGEST_NUMBER:
        raise UsageError(f"{what} cannot be {text!r}; write it like {examples}")
    return float(match[1].replace("_", "")) * units[match[2]]


def parse_error(text: str, what: str) -> float:
    return _quantity(text, what, {"": 1, "%": 0.01}, "1e-4 or 0.01")


def parse_share(text: str, what: str) -> float:
    """A bare 10 could be ten percent or ten times, so without a percent sign only a fraction will do."""
    share = _quantity(text, what, {"": 1, "%": 0.01}, "10% or 0.1")
    if share >= 1 and "%" not in text:
        raise UsageError(f"{what} of {text} is ambiguous; write {text}% or {share:.0%}")
    return share


def parse_agreement(text: str, what: str) -> float:
    if (share := _quantity(text, what, {"": 1, "%": 0.01}, "0.99 or 99%")) > 1:
        raise UsageError(f"{what} cannot be over 1, as {text} is; write it like 0.99 or 99%")
    return share


def parse_ratio(text: str, what: str) -> float:
    if (ratio := _quantity(text, what, {"": 1}, "1.05")) < 1:
        raise UsageError(f"{what} is a ratio, and {text} would ask for better than float32; write it like 1.05")
    return ratio


def parse_pace(text: str, what: str) -> float:
    return _quantity(text, what, dict.fromkeys(["", "tokens/s", "tok/s", "t/s", "/s"], 1), "40 or 40 tokens/s")


def parse_bytes(text: str, what: str) -> float:
    return round(_quantity(text, what, BYTE_UNITS, "32 MiB or 5MB"))


def parse_milliseconds(text: str, what: str) -> float:
    return _quantity(text, what, {"": 1, **{unit: scale * 1e3 for unit, scale in _SECONDS.items()}}, "20 or 1.5 s")


def parse_seconds(text: str, what: str) -> float:
    if not (seconds := _quantity(text, what, {"": 1, **_SECONDS}, "90 s or 10 min")):
        raise UsageError(f"{what} must be more than 0")
    return min(seconds, 1e6)  # about the longest wait that every system can time
