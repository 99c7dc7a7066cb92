"""However a decoder spells its cache, it is written in place, and a step takes few dispatches."""

import numpy as np
import pytest

import gpuconv
from gpuconv.bundle.manifest import evaluate
from gpuconv.target import TARGETS
from tests.decoders.models import FIXED, SPELLINGS, Decoder
from tests.graphs import error, loadable

TOKENS = np.random.default_rng(0).integers(97, size=20).tolist()


def one_row_plan(bundle):
    return bundle.view(next(v for v in bundle.manifest.variants if v.entry == "main" and v.reach == 1)).plan()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_steps_match_the_whole_text(spelling, target):
    decoder = Decoder(spelling, layers=1)
    bundle, expected = (
        gpuconv.convert(decoder.model, targets=[target], gpu="integrated", **decoder.options),
        decoder.logits(TOKENS),
    )
    with gpuconv.Session(loadable(bundle)) as session:
        for start, stop in (0, 5), (5, 6), (6, 14), (14, 15):
            assert error(session.run(decoder.feed(TOKENS[start:stop], start))["logits"][0], expected[start:stop]) < 1e-4


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_context_needs_no_other_flag_and_the_cache_can_be_rewound(spelling):
    decoder = Decoder(spelling)
    other = [*TOKENS[:7], 3, 4]
    with gpuconv.Session(loadable(gpuconv.convert(decoder.model, context=20, gpu="integrated"))) as session:
        for text, start in (TOKENS[:9], 0), (TOKENS[:10], 9), (other, 7), (TOKENS, 7):
            session.rewind(start)
            [[logits]] = session.run({"input_ids": np.array([text[start:]])})["logits"]
            assert error(logits, decoder.logits(text)[-1]) < 1e-4 and session.length == len(text)
        with pytest.raises(gpuconv.InputError, match=r"rewind or reset|has grown"):
            session.run({"input_ids": np.array([[1]])})


@pytest.mark.parametrize("context", [None, 4096])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_step_writes_one_row_in_few_dispatches(spelling, context):
    def plan(layers):
        decoder = Decoder(spelling, layers, slots=4096)
        return one_row_plan(
            gpuconv.convert(decoder.model, gpu="integrated", **{"context": context} if context else decoder.options)
        )

    def steps(plan):
        """Those of a step that has a cache."""
        return (
            [
                plan.steps[n]
                for s in next(s for s in plan.control if s.op == "if").blocks[0]
                if s.op == "run"
                for n in range(*s.steps)
            ]
            if plan.control
            else plan.steps
        )

    small, large = plan(2), plan(3)
    assert len(steps(large)) - len(steps(small)) == 7
    caches = {number for number, view in enumerate(large.views) if large.pools[view.pool].role == "state"}
    sizes = {"seen": 4000, "total": 4001, "new": 1}
    moved = sorted(evaluate(step.bytes, sizes) for step in steps(large) if caches & set(step.views))
    assert moved[-4] < 1000 < moved[-3]  # only each layer's attention passes over a cache


@pytest.mark.parametrize("target", TARGETS)
def test_the_cache_takes_memory_as_it_fills(target):
    decoder = Decoder(layers=1, slots=4096)
    with gpuconv.Session(gpuconv.convert(decoder.model, targets=[target], context=4096, gpu="integrated")) as session:
        session.run({"input_ids": np.array([TOKENS])})
        assert sum(pool.bytes for pool in session.program.plan.pools if pool.role == "state") == 2 * 20 * 16 * 4


def test_the_context_cannot_pass_a_fixed_cache():
    with pytest.raises(gpuconv.UsageError, match="room for 48 tokens"):
        gpuconv.convert(Decoder(FIXED[0]).model, context=49)
