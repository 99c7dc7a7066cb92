"""Tokens from a decoder. The bundle samples; this only submits steps ahead and collects what they drew.

`js/gpuconv-generate.js` does the same.
"""

import math
import numbers
import operator
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Protocol

import numpy as np

from gpuconv.bundle.manifest import Decoder, Manifest
from gpuconv.errors import InputError, UsageError
from gpuconv.runtime.state import State

_IN_FLIGHT = 4
Hook = Callable[[np.ndarray, Sequence[int]], np.ndarray | None]


class Runner(Protocol):
    """A session, as generation uses it."""

    manifest: Manifest

    @property
    def length(self) -> int: ...

    def reset(self) -> None: ...

    def rewind(self, length: int) -> None: ...

    def _chained(self, entry: str | None, inputs: Mapping[str, Any]) -> dict[str, Any]: ...

    def _awaited(self, value: Any) -> Callable[[], np.ndarray]: ...


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    seed: int | None

    def __post_init__(self) -> None:
        require_number("temperature", self.temperature, 0, 1e6)
        require_number("top_k", self.top_k, 0, math.inf, whole=True)
        require_number("top_p", self.top_p, 0, 1)
        require_number("repetition_penalty", self.repetition_penalty, 1e-6, 1e6)
        require_number("seed", self.seed or 0, 0, 2**32 - 1, whole=True)


def require_number(name: str, value: Any, least: float, most: float, *, whole: bool = False) -> None:
    if not isinstance(value, numbers.Integral if whole else numbers.Real) or not least <= value <= most:  # type: ignore[operator]
        span = f"from {least:g} to {most:.10g}" if most < math.inf else f"of {least:g} or more"
        raise UsageError(f"{name} must be a {'whole ' * whole}number {span}, not {value!r}")


def checked_tokens(name: str, tokens: Iterable[int], decoder: Decoder) -> list[int]:
    array = np.asarray(
        tokens if isinstance(tokens, np.ndarray) or not isinstance(tokens, Iterable) else [*tokens], object
    )
    if array.ndim != 1 or not all(isinstance(token, numbers.Integral) for token in array):
        raise InputError(f"{name} must be a flat list of token ids; turn text into ids with the model's tokenizer")
    for token in array:
        if not 0 <= token < decoder.vocabulary:
            raise InputError(f"{name} holds {token}, and the model's ids are 0..{decoder.vocabulary - 1}")
    return list(map(int, array))


def generate(
    runner: Runner,
    state: State,
    decoder: Decoder,
    sampling: Sampling,
    hook: Hook | None,
    prompt: list[int],
    most: int,
    stop: set[int],
    source: Mapping[str, Any] | None,
) -> Iterator[int]:
    if not (most := min(most, decoder.context + 1 - len(prompt))):
        return

    def step(tokens: Any) -> Any:
        return runner._chained(None, {decoder.tokens: tokens})["logits"]

    known = prompt[: _keep_shared(runner, state.tokens, decoder, prompt, source)]
    text, sampler = list(prompt), _Sampler(runner, decoder, sampling, hook)
    pending, changes = deque[Callable[[], np.ndarray]](), None
    last: Any = np.array([prompt[-1:]], np.int32)
    try:
        for start in range(len(known), len(prompt), decoder.chunk):
            logits = step(np.array([prompt[start : start + decoder.chunk]]))
        # Only a token that stays on a device can be fed to a step before it is known.
        depth = _IN_FLIGHT if decoder.rewinds and not hook and not isinstance(logits, np.ndarray) else 1
        for done in range(most):
            while (number := done + len(pending)) < most and len(pending) < (depth if done else 1):
                last = sampler.draw(step(last) if number else logits, last, text, number)
                pending.append(runner._awaited(last))
            token = int(pending.popleft()().item())
            known = state.tokens = list(text)
            if token in stop:
                return
            text.append(token)
            changes = state.changes
            yield token
            if changes != state.changes:
                raise UsageError("the session has been used since the last token; call generate again")
            changes = None
    finally:
        if changes in (None, state.changes) and decoder.rewinds:
            state.rewind(runner.manifest, len(known))


def _keep_shared(
    runner: Runner, held: list[int], decoder: Decoder, prompt: list[int], source: Mapping[str, Any] | None
) -> int:
    """Keep what the cache shares with the prompt, short of the last token, whose logits are needed."""
    shared = len(list(takewhile(bool, map(operator.eq, held, prompt[:-1]))))
    if source is not None or not (decoder.rewinds or shared == runner.length):
        shared = 0
    if source is not None or not (shared or decoder.before):
        runner.reset()
    else:
        runner.rewind(shared)
    for number, entry in enumerate(decoder.before if source is not None else ()):
        runner._chained(entry, {} if number else source or {})
    return shared


class _Sampler:
    def __init__(self, runner: Runner, decoder: Decoder, sampling: Sampling, hook: Hook | None) -> None:
        self._runner, self._decoder, self._sampling, self._hook = runner, decoder, sampling, hook
        self._seed = secrets.randbits(32) if sampling.seed is None else sampling.seed
        self._marks: Any = None

    def draw(self, logits: Any, last: Any, text: list[int], step: int) -> Any:
        run, how = self._runner._chained, self._sampling
        if how.repetition_penalty != 1:
            if self._marks is None:
                self._marks = np.isin(np.arange(self._decoder.vocabulary), text).astype(np.int32)[None, None]
            inputs = {
                "logits": logits,
                "used": self._marks,
                "token": last,
                "penalty": _floats(how.repetition_penalty),
            }
            logits, self._marks = run("sample.penalize", inputs).values()
        if self._hook:
            row = np.array(self._runner._awaited(logits)()).ravel()
            changed = self._hook(row, tuple(text))
            if np.shape(row := row if changed is None else changed) != (self._decoder.vocabulary,):
                raise UsageError(f"process_logits must give {self._decoder.vocabulary} logits, or change them in place")
            logits = np.asarray(row, np.float32)[None, None]
        for count, share in (how.top_k, 1.0), (0, how.top_p):
            if how.temperature and (0 < count < self._decoder.vocabulary or share < 1):
                settings = _floats(how.temperature, count, share, step)
                logits = run("sample.filter", {"logits": logits, "settings": settings})["kept"]
        inputs = {"logits": logits, "temperature": _floats(how.temperature), "seed": np.array([self._seed, step])}
        return run("sample.draw", inputs)["token"]


def _floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)
