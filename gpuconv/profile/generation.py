"""Times a decoder as `generate` runs it: the first token, and the pace of the rest at several depths."""

import statistics
import time
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Decoder, evaluate
from gpuconv.options import Interface
from gpuconv.profile.repeats import repeat
from gpuconv.profile.samples import chosen_sizes, made_up_inputs
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.session import Session
from gpuconv.runtime.variants import choose_variant

if TYPE_CHECKING:
    from gpuconv.runtime.browser.program import BrowserProgram

_PROMPT, _DEPTHS = 512, (2048, 8192, 32768)
_LEAST_TOKENS, _MOST_TOKENS = 4, 64
_PATIENCE = 10  # times the seconds asked for, that filling the cache to the next depth may take


def measure_generation(
    bundle: Bundle,
    adapter: Adapter,
    gpu: str | None,
    features: Collection[str] | None,
    seconds: float,
    ceilings: Mapping[str, float] | None,
    progress: Progress,
) -> dict[str, Any] | None:
    """None unless the bundle is a decoder with room for a few tokens."""
    if not (decoder := bundle.manifest.decoder) or decoder.context < 2 * _LEAST_TOKENS:
        return None
    room, random = min(_MOST_TOKENS, decoder.context // 4), np.random.default_rng(0)
    length, deepest = min(_PROMPT, decoder.context // 2), decoder.context - room - 1
    text = random.integers(decoder.vocabulary, size=deepest).tolist()
    with Session(bundle, adapter.target, adapter, gpu=gpu, features=features) as session:
        for number, entry in enumerate(decoder.before):
            own = bundle.narrowed(entry).manifest
            kept = {state.input for state in own.state}
            inputs = made_up_inputs(own, chosen_sizes(own, Interface(), {}), kept) if not number else {}
            session.run(inputs, entry=entry)

        def first_token() -> float:
            text[0] = (text[0] + 1) % decoder.vocabulary  # so that the cache shares nothing with the prompt
            return _time(session, text[:length], 0)[0]

        progress("generating", 0, None)
        first_token()
        _time(session, text[:length], 1)
        first = statistics.median(repeat(first_token, seconds / 2, 1, 50))
        decode, count, filled = [], _LEAST_TOKENS, length
        for depth in dict.fromkeys(min(depth, deepest) for depth in (length, *_DEPTHS)):
            if (depth - filled) * first / length > 1e3 * _PATIENCE * seconds:
                break
            count, filled = min(count, room), depth
            ms = _time(session, text[:depth], count)[1] / count
            count = int(np.clip(100 * seconds / ms, min(_LEAST_TOKENS, room), room))
            times = repeat(lambda n=count, prompt=text[:depth]: _time(session, prompt, n)[1] / n, seconds / 4, 1, 9)  # type: ignore[misc]
            decode.append(_step(bundle, session, decoder, depth, statistics.median(times), ceilings))
    return {
        "prompt_tokens": length,
        "first_token_ms": first,
        "prefill_tokens_per_s": 1e3 * length / first,
        "decode": decode,
    }


def _time(session: Session, prompt: list[int], count: int) -> tuple[float, float]:
    """The milliseconds to the first token, and of `count` more."""
    if session.adapter.in_browser:
        return cast("BrowserProgram", session.program).time_generation(prompt, count)
    start = time.perf_counter()
    moments = [time.perf_counter() for _ in session.generate(prompt, max_tokens=count + 1, temperature=0, stop=())]
    return 1e3 * (moments[0] - start), max(1e3 * (moments[-1] - moments[0]), 1e-3)


def _step(
    bundle: Bundle, session: Session, decoder: Decoder, depth: int, ms: float, ceilings: Mapping[str, float] | None
) -> dict[str, Any]:
    manifest = bundle.manifest
    shapes = {tensor.name: tensor.shape for tensor in manifest.inputs}
    sizes = {symbol.name: symbol.max for symbol in manifest.symbols}
    sizes |= {dim: 1 for dim in shapes[decoder.tokens] if isinstance(dim, str)}
    grown = (shapes[state.input][state.grows] for state in manifest.state if state.grows is not None)
    sizes |= {dim: depth for dim in grown if isinstance(dim, str)}
    plan = bundle.view(choose_variant(session.variants, manifest.entry, sizes)).plan()
    moved = sum(evaluate(step.bytes, sizes) for step in plan.steps)
    return {
        "depth": depth,
        "tokens_per_s": 1e3 / ms,
        "bytes": moved,
        "gb_per_s": moved / ms / 1e6,
        "bandwidth_share": moved / ms / 1e6 / ceilings["gb_per_s"] if ceilings else None,
    }
