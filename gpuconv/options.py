"""What the user asks of a conversion, and the ways in which people write it."""

import math
import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from fractions import Fraction
from typing import Any

from gpuconv.caps import MAX_CONTEXT
from gpuconv.errors import UsageError, choices
from gpuconv.gpus import GPUS, Gpu
from gpuconv.target import TRAITS, Limits, Traits, parse_size

ShapeSpec = tuple[int | str, ...]
FITS, FILTERS = ("stretch", "crop", "letterbox"), ("bilinear", "bicubic")


@dataclass(frozen=True)
class Range:
    """The sizes minimum, minimum + step, ... up to maximum."""

    minimum: int
    maximum: int
    step: int = 1


@dataclass(frozen=True)
class Preprocessing:
    """How a picture becomes an input. Once it is resized, a pixel in 0..255 becomes (pixel − mean) × scale."""

    mean: tuple[float, ...] = (0.0,)  # each of these three is one number, or one for each channel
    scale: tuple[float, ...] = (1 / 255,)
    pad: tuple[float, ...] = (0.0,)  # the pixels of a letterbox's bars
    fit: str = "stretch"
    crop: Fraction = Fraction(1)  # the share of each side that is kept, about the centre
    filter: str = "bilinear"
    antialias: bool = False


@dataclass(frozen=True)
class Interface:
    """How to cut a model and size its inputs."""

    shapes: Mapping[str, ShapeSpec] = field(default_factory=dict)
    dims: Mapping[str, Range] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    fix: Mapping[str, Any] = field(default_factory=dict)
    images: Mapping[str, Preprocessing] = field(default_factory=dict)
    bounds: Mapping[str, int] = field(default_factory=dict)  # on sizes that the data decides
    state: Mapping[str, str] = field(default_factory=dict)  # inputs, and the outputs that feed them in the next run
    keep_variables: bool = False  # whether TFLite's recurrent layers go on from the last run
    sizes_from_inputs: bool = True  # whether the values in a small input may decide a size, without --fix
    samples: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # shapes of real inputs, for what is left free
    entries: Mapping[str, Any] = field(default_factory=dict)  # more models for the same bundle, by their names
    context: int | None = None  # the model is a decoder, with a cache of this many tokens
    stop_tokens: tuple[int, ...] = ()
    suppressed: Mapping[int, int] = field(default_factory=dict)  # tokens, and for how many steps each is never drawn
    made: Mapping[str, tuple[Range, ...]] = field(default_factory=dict)  # the shapes of the other entries' outputs
    all_logits: bool = False  # the decoder gives every position's, and has no sampler
    priming: bool = False  # the decoder is imported for what its first step computes from the source
    longest: int | None = None  # of an encoder's input, along each axis but the first that has no --dim
    seen: set[str] | None = None  # among several entries: the names that they have shown so far

    def lacks(self, name: str, known: Iterable[str]) -> bool:
        """Whether an option names something that the model does not have. Another entry may yet."""
        if self.seen is not None:
            self.seen.update(known)
        return self.seen is None and name not in known

    @staticmethod
    def parse(
        shapes: Mapping[str, Any] | None = None,
        dims: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        fix: Mapping[str, Any] | None = None,
        images: Mapping[str, Mapping[str, Any]] | None = None,
        bounds: Mapping[str, Any] | None = None,
        state: Mapping[str, str] | None = None,
        entries: Mapping[str, Any] | None = None,
    ) -> "Interface":
        named = {"shapes": shapes, "dims": dims, "fix": fix, "image_inputs": images, "bounds": bounds, "state": state}
        for keyword, value in {**named, "entries": entries}.items():
            if value is not None and not isinstance(value, Mapping):
                raise UsageError(f"{keyword} must map names to values, not be {value!r}")
        return Interface(
            shapes={name: parse_shape(name, shape) for name, shape in (shapes or {}).items()},
            dims={name: parse_range(name, sizes) for name, sizes in (dims or {}).items()},
            outputs=(outputs,) if isinstance(outputs, str) else tuple(outputs or ()),
            fix=dict(fix or {}),
            images={name: parse_preprocessing(name, given) for name, given in (images or {}).items()},
            bounds={name: parse_size(most, f"the bound on {name!r}") for name, most in (bounds or {}).items()},
            state={str(name): str(source) for name, source in (state or {}).items()},
            entries={str(name): model for name, model in (entries or {}).items()},
        )

    def as_decoder(self, context: Any, stop_tokens: Any) -> "Interface":
        if context is None:
            if stop_tokens:
                raise UsageError("--stop-token is for a decoder; add --context N")
            return self
        if (size := parse_size(context, "the context")) > MAX_CONTEXT or size < 2:
            raise UsageError(f"the context must be from 2 to {MAX_CONTEXT:,} tokens, not {context}")
        try:
            given = (
                stop_tokens if isinstance(stop_tokens, Iterable) and not isinstance(stop_tokens, str) else [stop_tokens]
            )
            stops = tuple(int(t) if isinstance(t, str) else operator.index(t) for t in given if t is not None)
        except (TypeError, ValueError):
            raise UsageError(f"stop tokens are ids, such as 2, not {stop_tokens!r}") from None
        return replace(self, context=size, stop_tokens=stops)


def parse_preprocessing(name: str, given: Mapping[str, Any]) -> Preprocessing:
    """Numbers may be lists, or text such as `127.5`, `1/255` or `123.7,116.3,103.5`. A crop implies that fit."""
    if not isinstance(given, Mapping):
        raise UsageError(f"the picture {name!r} needs a mapping, such as {{'mean': 127.5}}, not {given!r}")
    found = {key: _picture_setting(name, key, value) for key, value in given.items() if value is not None}
    how = Preprocessing(**{"fit": "crop", **found} if "crop" in found else found)
    if how.fit == "letterbox" and how.crop < 1:
        raise UsageError(f"a letterbox keeps the whole of the picture {name!r}; drop its crop, or make its fit crop")
    if how.fit != "letterbox" and "pad" in found:
        raise UsageError(f"only a letterbox has bars to fill; drop the pad of {name!r}, or make its fit letterbox")
    return how


def _picture_setting(name: str, key: str, value: Any) -> Any:
    def refusal(advice: str) -> UsageError:
        return UsageError(f"the {key} of the picture {name!r} cannot be {value!r}; {advice}")

    if key not in (keys := [each.name for each in fields(Preprocessing)]):
        raise UsageError(f"the picture {name!r} has no setting called {key!r}; {choices(str(key), keys)}")
    if words := {"fit": FITS, "filter": FILTERS}.get(key):
        if (word := str(value).strip().lower()) not in words:
            raise refusal(choices(word, words))
        return word
    if key == "antialias":
        if value not in (True, False):
            raise refusal("give True or False")
        return bool(value)
    parts = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    try:
        numbers = tuple(float(a) / float(b or 1) for a, _, b in (str(part).partition("/") for part in parts))
    except (ValueError, TypeError, ZeroDivisionError):
        numbers = ()
    if key == "crop":
        if len(numbers) != 1 or not 0.1 <= numbers[0] <= 1:
            raise refusal("give the share that is kept, from 0.1 to 1, such as 0.875 or 224/256")
        return Fraction(numbers[0]).limit_denominator(2048)  # so that 224 over 224/232 is 232, and no less
    if not numbers or not all(map(math.isfinite, numbers)):
        raise refusal("write it like 127.5, 1/127.5 or 123.7,116.3,103.5")
    return numbers


def parse_shape(name: str, shape: Any) -> ShapeSpec:
    """`1x3x224x224`, `1,3,H,W`, a sequence, or nothing for a scalar."""
    problem = UsageError(f"{shape!r} is not a shape for {name!r}; write it like 1x3x224x224 or 1,3,H,W")
    parts = shape
    if isinstance(shape, str):
        text = shape.strip().strip("[]()").strip()
        # An x separates only where it cannot be part of a name such as max_length.
        by_x = re.fullmatch(r"(\d+|[A-WYZ][A-WYZ\d_]*)(\s*[xX×]\s*(\d+|[A-WYZ][A-WYZ\d_]*))+", text)
        parts = [part.strip() for part in re.split("[xX×]" if by_x else ",", text.removesuffix(","))] if text else []
    try:
        sizes = [
            int(p) if isinstance(p, str) and p.isdecimal() else p if isinstance(p, str) else operator.index(p)
            for p in parts
        ]
    except (TypeError, ValueError):
        raise problem from None
    if any(size < 0 if isinstance(size, int) else not re.match(r"[^\W\d]", size) for size in sizes):
        raise problem
    return tuple(sizes)


def parse_range(name: str, sizes: Any) -> Range:
    """`8`, `1..8`, `32..960:32`, or the same as (minimum, maximum[, step])."""
    problem = UsageError(f"{sizes!r} is not a range for {name!r}; write it like 4, 1..8 or 32..960:32")
    try:
        if isinstance(sizes, str):
            match = re.fullmatch(r"(\d+)(?:\.\.(\d+)(?::(\d+))?)?", sizes.replace(" ", ""))
            numbers = [int(group) for group in match.groups() if group] if match else []
        else:
            numbers = [operator.index(n) for n in (sizes if isinstance(sizes, Sequence) else [sizes])]
        found = Range(*(numbers * 2 if len(numbers) == 1 else numbers))
    except (TypeError, ValueError):
        raise problem from None
    if not 0 <= found.minimum <= found.maximum or found.step < 1:
        raise problem
    return Range(found.minimum, found.maximum - (found.maximum - found.minimum) % found.step, found.step)


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """The name itself, or else all that it matches, with any text for each `*`."""
    escaped = pattern.replace("[", "[[]").replace("?", "[?]")
    return [pattern] if pattern in names else [name for name in names if fnmatchcase(name, escaped)]


@dataclass(frozen=True)
class Destination:
    """What the plans of one target are compiled for."""

    target: str = "webgpu"
    limits: Limits = field(default_factory=Limits)
    favor_memory: bool = False
    bounds_checks: bool = True
    half: bool = False  # store floats in 16 bits where that is safe
    arithmetic: str = "fp32"  # the fewest bits that products may multiply in: fp32, fp16 or int8
    max_size: int | None = None  # of a page's download; weights that stay floats are then halved too
    weight_bits: int | None = None  # quantise large weights to this many
    keep_fp32: frozenset[str] = frozenset()  # source nodes to exempt from these; a * matches any text
    tuning: Mapping[str, Any] = field(default_factory=dict)  # measured choices, by kernel signature
    tuned_on: str | None = None  # the class of GPU that they were measured on; with none, they apply to all
    gpus: tuple[Gpu, ...] = (GPUS["integrated"],)  # each gets variants of its own, where the target has tiles
    sgemm_rewrites: bool = True  # these two are off only to measure what they gain on WebGL
    rgba: bool = True

    @property
    def traits(self) -> Traits:
        return TRAITS[self.target]

    @property
    def is_quantized(self) -> bool:
        return bool(self.weight_bits or self.max_size)

    def unquantized(self) -> "Destination":
        return replace(self, weight_bits=None, max_size=None)

    @property
    def texels(self) -> bool:
        return self.traits.texels

    @property
    def size_limit(self) -> str:
        """The name of the limit on one piece of a tensor."""
        if self.texels:
            return "max_texture_size"
        return min("max_binding_bytes", "max_buffer_bytes", key=lambda key: getattr(self.limits, key))

    def piece_bytes(self, limit: int | None = None) -> int:
        """The most that one piece can hold, at the present value of `size_limit` or at another."""
        limit = limit or getattr(self.limits, self.size_limit)
        if self.texels:  # widths are powers of two, so that addressing takes no division
            return min((1 << limit.bit_length() - 1) * limit * (16 if self.rgba else 4), 1 << 32)
        return 1 << 31 if self.traits.one_memory else limit // 16 * 16

    @property
    def bindings_limit(self) -> str:
        return "max_texture_units" if self.texels else "max_storage_buffers"

    @property
    def max_bindings(self) -> int:
        """How many tensors one kernel may touch, its output included."""
        return 64 if self.traits.one_memory else min(getattr(self.limits, self.bindings_limit) + self.texels, 64)
