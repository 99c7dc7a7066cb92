"""Reads samples from arrays, a folder of pictures, or text."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gpuconv.calibrate.player import BESIDE_TOKENS, MASKS, Player, Sample, span, token_feed
from gpuconv.caps import MAX_SAMPLE_TEXT_BYTES
from gpuconv.errors import InputError, UsageError, choices
from gpuconv.importers.decoders import names
from gpuconv.inputs.arrays import Arrays, load_arrays
from gpuconv.inputs.pictures import SUFFIXES, Picture, fit_picture, picture_files, read_picture
from gpuconv.runtime.feed import check_inputs, describe
from gpuconv.sources.text import TextFiles
from gpuconv.text import decode

T = TypeVar("T")

WINDOW = 256  # tokens in one of a decoder's samples
LEAST_SAMPLES, _LEAST_TOKENS = 4, 128
_MOST_SAMPLES, _MOST_TOKENS, _PICTURES = 512, 1 << 14, 128  # more would take time and change little
_LONGEST_SIDE = 1024
_EXCERPTS = 64


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most that many, evenly apart."""
    return [items[n * len(items) // count] for n in range(count)] if len(items) > count else list(items)


def split(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Those to calibrate on, and the last eighth, which is left for `verify`."""
    origins = list(dict.fromkeys(sample.digest for sample in samples))
    held = set(origins[len(origins) - max(len(origins) // 8, 1) :])
    return [s for s in samples if s.digest not in held], [s for s in samples if s.digest in held]


class Reader:
    """`flag` is the option that named the samples. With `few`, one is enough."""

    def __init__(
        self, player: Player, text: TextFiles | None, flag: str, pixels: str | None, say: Callable[[str], None]
    ) -> None:
        self.player, self.text, self.flag, self.pixels = player, text, flag, pixels or "0..1"
        self.say = say

    def read(self, given: Any, *, few: bool = False) -> list[Sample]:
        if not isinstance(given, Mapping | str | os.PathLike) or given == "":
            raise UsageError(f"{self.flag} takes a path, or arrays by their inputs' names, not {given!r:.40}")
        if isinstance(given, Mapping):
            samples = self._arrays({str(name): _as_array(name, value) for name, value in given.items()}, self.flag)
        elif os.path.isdir(path := Path(given)):
            samples = self._pictures(path)
        elif not os.path.isfile(path):
            raise InputError(f"{self.flag} names {path}, which is no file or folder; check the path")
        elif path.suffix.lower() in SUFFIXES:
            raise InputError(f"{path} is one picture; give {self.flag} a folder of them")
        elif path.suffix.lower() in (".npz", ".npy"):
            arrays = load_arrays(path)
            named = arrays if isinstance(arrays, dict) else dict.fromkeys(self._needed[:1], arrays)
            samples = self._arrays(named, str(path))
        else:
            samples = self._text(path, few)
        if (count := len({sample.digest for sample in samples})) < (least := 1 if few else LEAST_SAMPLES):
            raise InputError(
                f"{self.flag} has too few samples: it needs {least} that differ, and got {count}; "
                "give more, such as 100 inputs or 8,000 tokens"
            )
        tokens = sum(
            len(s.tokens) + sum(s.inputs[name].size for name in names.TOKENS if name in s.inputs) for s in samples
        )
        return spread(samples, min(_MOST_SAMPLES, max(len(samples) * _MOST_TOKENS // max(tokens, 1), LEAST_SAMPLES)))

    @property
    def _needed(self) -> list[str]:
        return [tensor.name for tensor in self.player.inputs or filter(None, [self.player.tokens])]

    def _arrays(self, arrays: Arrays, label: str) -> list[Sample]:
        player, needed = self.player, self._needed
        known = {t.name for entry in (*player.entries, *player.optional) for t in entry.inputs}
        for name, array in arrays.items():
            if name not in known and not (player.tokens and name in (*BESIDE_TOKENS, *names.TOKENS)):
                raise InputError(f"{label} holds {name!r}, which is not an input; {choices(name, needed)}")
            if array.dtype.kind not in "biuf":
                raise InputError(f"{label} holds {name!r} as {array.dtype}; save it as numbers")
            if not array.ndim:
                raise InputError(f"{label} holds one number for {name!r}; put the samples along a new first axis")
            if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
                first = int(finite.reshape(len(array), -1).all(1).argmin())
                raise InputError(f"sample {first} of {name!r} in {label} is not finite; drop or mend NaN and infinity")
        for name in (name for name in needed if name not in arrays):
            raise InputError(f"{label} has no samples for the input {name!r}; it needs {', '.join(needed)}")
        if len({*(counts := {name: len(array) for name, array in arrays.items()}).values()}) > 1:
            raise InputError(f"the inputs in {label} need as many samples each along their first axis, not {counts}")
        if player.tokens and not player.inputs:
            return self._token_rows(arrays, label)
        picked = spread(range(min(counts.values(), default=0)), _MOST_SAMPLES)
        feeds = [{name: array[n, ...] for name, array in arrays.items()} for n in picked]
        own = "decoder_input_ids" if player.tokens else ""
        samples = [Sample.of(feed, feed.pop(own, np.zeros(0)).ravel()[:WINDOW].tolist()) for feed in feeds]
        for sample in samples:
            self._check(sample, label)
        return samples

    def _check(self, sample: Sample, label: str) -> None:
        for entry, feed in self.player.runs(dataclasses.replace(sample, tokens=())):
            try:
                check_inputs(dataclasses.replace(entry, inputs=[t for t in entry.inputs if t.name in feed]), feed)
            except InputError as error:
                raise InputError(f"a sample of {label}, along its first axis, does not fit: {error}") from None

    def _token_rows(self, arrays: Arrays, label: str) -> list[Sample]:
        assert self.player.tokens
        ids = arrays[name := self.player.tokens.name]
        if ids.dtype.kind not in "iu" or ids.ndim not in (2, 3):
            raise InputError(
                f"{label} holds {name!r} as {ids.dtype} {list(ids.shape)}; it takes integers [samples, 1, tokens]"
            )
        if ids.size and not 0 <= ids.min() <= ids.max() < (words := self.player.words):
            raise InputError(f"{label} holds ids from {ids.min()} to {ids.max()}, and the model's are 0..{words - 1}")
        mask = next((arrays[m] for m in MASKS if m in arrays and arrays[m].shape == ids.shape), np.ones(ids.shape))
        shape = math.prod(ids.shape[:-1]), ids.shape[-1]
        return self._windows([row[real != 0].tolist() for row, real in zip(ids.reshape(shape), mask.reshape(shape))])

    def _windows(self, rows: Sequence[Sequence[int]]) -> list[Sample]:
        size = min(WINDOW, self.player.longest, max(sum(map(len, rows)) // 8, _LEAST_TOKENS // 4))
        windows = (row[start : start + size] for row in rows for start in range(0, len(row), size))
        return [Sample.of({}, window) for window in windows if len(window) >= self.player.chunk[0]]

    def _text(self, path: Path, few: bool) -> list[Sample]:
        player, entry = self.player, self.player.entries[0]
        tokens = [tensor for tensor in player.inputs if tensor.name not in BESIDE_TOKENS]
        if not self.text:
            raise InputError(
                f"{path} would be read as text, and the model has no tokenizer; give {self.flag} an .npz of samples "
                "or a folder of pictures, or take the model from its repository"
            )
        if player.inputs and (len(tokens) != 1 or tokens[0].name not in names.TOKENS):
            listed = ", ".join(tensor.name for tensor in player.inputs)
            raise InputError(f"text cannot fill the inputs {listed}; give {self.flag} an .npz of samples")
        text, tokenizer = _read_text(path), _tokenizer(self.text)
        if not few and (count := len(tokenizer.encode(text[: 100 * _LEAST_TOKENS]).ids)) < _LEAST_TOKENS:
            raise InputError(f"{path} has too few tokens: {count}, of the {_LEAST_TOKENS} needed; give about 8,000")
        if not player.inputs:
            return self._windows([tokenizer.encode(text).ids])
        tokenizer.enable_truncation(min(span(entry, tokens[0].shape[-1])[-1], WINDOW))
        encodings = (part for each in map(tokenizer.encode, _passages(text)) for part in (each, *each.overflowing))
        return [Sample.of(token_feed(entry, player.inputs, each.ids)) for each in encodings if each.ids]

    def _pictures(self, folder: Path) -> list[Sample]:
        """Few pictures go further as crops."""
        if len(inputs := self.player.inputs) != 1:
            listed = ", ".join(f"{tensor.name} {describe(tensor)}" for tensor in inputs) or "tokens"
            raise InputError(f"pictures cannot fill the inputs {listed}; give {self.flag} an .npz of samples")
        if not (files := spread(picture_files(folder), _PICTURES)):
            raise InputError(f"{folder} has no pictures; put files such as .jpg or .png there, or give an .npz")
        if not inputs[0].image and np.dtype(inputs[0].dtype).kind == "f":
            self.say(f"{self.flag} gives pixels as {self.pixels}; for another scale, use --image-input")
        samples, random = [], np.random.default_rng(0)
        for path in files:
            whole = _shrunk(read_picture(path, self.pixels))
            digest = Sample.of({"": whole}).digest
            for number in range(_PICTURES // len(files)):
                kept = np.maximum(np.array(whole.shape[:2]) * (random.uniform(0.4, 1) if number else 1), 1).astype(int)
                top, left = random.integers(0, whole.shape[:2] - kept, endpoint=True)
                crop = whole[top : top + kept[0], left : left + kept[1]].view(Picture)
                crop.pixels = self.pixels.strip().lower()
                samples.append(
                    Sample({inputs[0].name: fit_picture(crop, inputs[0], self.player.entries[0])}, (), digest)
                )
        return samples


def _shrunk(picture: np.ndarray) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.fromarray(np.asarray(picture)).reduce(-(-max(picture.shape[:2]) // _LONGEST_SIDE)))


def _as_array(name: object, value: Any) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError(f"the samples of {name!r} differ in shape; pad them to one") from None


def _tokenizer(files: TextFiles) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise UsageError("reading text needs tokenizers; run `pip install 'gpuconv[hub]'`") from None
    return Tokenizer.from_str(files.tokenizer.decode())


def _read_text(path: Path) -> str:
    """Of a long one, excerpts from all over."""
    try:
        if path.stat().st_size > MAX_SAMPLE_TEXT_BYTES:
            raise InputError(f"{path} is larger than {MAX_SAMPLE_TEXT_BYTES:,} bytes; 100,000 are plenty")
        text = "\n".join(line.rstrip() for line in decode(path.read_bytes()).splitlines()).strip()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if "\0" in text:
        raise InputError(f"{path} is not text; give plain text, an .npz of samples or a folder of pictures")
    length = 8 * _MOST_TOKENS // _EXCERPTS
    starts = range(0, len(text), length)
    return text if len(starts) <= _EXCERPTS else "\n\n".join(text[at : at + length] for at in spread(starts, _EXCERPTS))


def _passages(text: str) -> list[str]:
    """Paragraphs, or where there are few, lines or sentences."""
    for gap in r"\n\n+", r"\n+", r"\n+|(?<=[.!?。])\s*":
        if len(parts := [part for part in re.split(gap, text) if part.strip()]) >= 4 * LEAST_SAMPLES:
            break
    return parts
