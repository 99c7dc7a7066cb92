"""`generate`, in Python and in a page. Each scenario is a list of calls that both runtimes make."""

import json

import numpy as np
import pytest
from scipy.stats import chisquare

import gpuconv
from gpuconv.target import TARGETS
from tests.decoders.models import Decoder, fixed_logits
from tests.graphs import normal, parse
from tests.pages import exports_of

DECODER = Decoder("GroupQueryAttention", layers=1)
PROMPT = [5, 80, 33, 2, 61, 7, 19, 44, 90, 12, 3]
WHERE = [*(("python", target) for target in TARGETS), *(("page", target) for target in TARGETS)]
SCRIPT = """
const [target, calls] = await (await fetch("calls.json")).json();
const model = await (await import("./gpuconv.js")).load("./", { targets: [target] });
export const results = [];
for (const { ids, take, banned, source, ...settings } of calls) {
  const options = {};
  for (const name in settings) options[name.replace(/_(.)/, (_, letter) => letter.toUpperCase())] = settings[name];
  if (banned) options.processLogits = (logits) => banned.forEach((token) => (logits[token] = -Infinity));
  if (source) options.source = { x: { data: Float32Array.from(source.flat(2)), shape: [1, source[0].length, 4] } };
  let fed = 0;
  const { run } = model;
  model.run = (inputs, ...rest) => ((fed += inputs.input_ids?.shape[1] ?? 0), run(inputs, ...rest));
  const tokens = [];
  try {
    for await (const token of model.generate(ids, options)) if (tokens.push(token) === take) break;
    results.push({ tokens, length: model.length, fed });
  } catch (error) {
    results.push({ error: error.message });
  }
  model.run = run;
}
"""


def play(where, bundle, calls):
    """For each call: its tokens, the cache's length after it, and how many tokens the model was fed; or its error."""
    runtime, target = where
    if runtime == "page":
        return exports_of(SCRIPT, {**bundle.files(), "calls.json": json.dumps([target, calls]).encode()})["results"]
    results, fed = [], []
    with gpuconv.Session(bundle, target) as session:
        chained = session._chained
        session._chained = lambda entry, x: (
            fed.extend(x["input_ids"].shape[1:] if "input_ids" in x else ()),
            chained(entry, x),
        )[1]
        for call in map(dict, calls):
            take, tokens = call.pop("take", None), []
            if banned := call.pop("banned", None):
                call["process_logits"] = lambda logits, _, banned=banned: logits.put(banned, -np.inf)
            if "source" in call:
                call["source"] = {"x": np.float32(call["source"])}
            fed.clear()
            try:
                for token in session.generate(call.pop("ids"), **call):
                    tokens.append(token)
                    if len(tokens) == take:
                        break
                results.append({"tokens": tokens, "length": session.length, "fed": sum(fed)})
            except gpuconv.Error as error:
                results.append({"error": str(error)})
    return results


@pytest.fixture(scope="module")
def bundle():
    return gpuconv.convert(DECODER.model, targets=TARGETS, context=24, dims={"new": (1, 4)}, gpu="integrated")


@pytest.mark.parametrize("where", WHERE, ids="-".join)
def test_greedy_text_and_what_it_leaves_in_the_cache(bundle, where):
    whole = DECODER.greedy(PROMPT, 14)
    stop = next(token for number, token in enumerate(whole) if number > 2 and token not in whole[:number])
    reply = [*PROMPT, *whole[:3], 8, 9]
    calls = [
        {"ids": PROMPT, "max_tokens": 6},
        {"ids": PROMPT},
        {"ids": PROMPT, "stop": [stop]},
        {"ids": PROMPT, "take": 3},
        {"ids": reply, "max_tokens": 1},
        {"ids": PROMPT, "max_tokens": 1, "banned": whole[:1]},
        {"ids": PROMPT, "max_tokens": 2, "banned": list(range(97))},
        {"ids": [1] * 24},
    ]
    some, full, stopped, broken, chat, masked, nothing, longest = play(
        where, bundle, [c | {"temperature": 0} for c in calls]
    )
    assert some == {"tokens": whole[:6], "length": 16, "fed": 16}
    assert full == {"tokens": whole, "length": 24, "fed": 14}
    assert (stopped["tokens"], stopped["length"]) == (whole[: whole.index(stop)], 11 + whole.index(stop))
    assert (broken["tokens"], broken["length"]) == (whole[:3], 13)
    assert chat == {"tokens": DECODER.greedy(reply, 1), "length": 16, "fed": 3}
    assert masked["tokens"] == [DECODER.logits(PROMPT)[-1].argsort()[-2]]
    assert "all masked" in nothing["error"]
    assert longest["tokens"] == DECODER.greedy([1] * 24, 1)


@pytest.mark.parametrize("where", [("python", "wasm"), ("page", "wasm")], ids="-".join)
def test_bad_arguments_are_refused(bundle, where):
    cases = {
        "from 1 to 24": {"ids": []},
        "has 25 tokens": {"ids": [0] * 25},
        "holds 97": {"ids": [97]},
        "tokenizer": {"ids": "Hello"},
        "flat list": {"ids": [[1, 2]]},
        "temperature must be": {"ids": [1], "temperature": -1},
        "from 0 to 1,": {"ids": [1], "top_p": 40},
        "whole number": {"ids": [1], "top_k": 0.9},
        "has none": {"ids": [1], "source": [[[0] * 4]]},
    }
    for message, result in zip(cases, play(where, bundle, list(cases.values())), strict=True):
        assert message in result["error"]


def test_a_penalty_counts_the_prompt_and_the_tokens_still_in_flight(bundle):
    text = list(PROMPT)
    for _ in range(10):
        logits = DECODER.logits(text)[-1]
        logits[text] = np.where(logits[text] < 0, logits[text] * 3, logits[text] / 3)
        text.append(int(logits.argmax()))
    call = {"ids": PROMPT, "max_tokens": 10, "temperature": 0, "repetition_penalty": 3}
    assert text[11:] != DECODER.greedy(PROMPT, 10)
    for where in ("python", "webgpu"), ("page", "webgpu"), ("page", "wasm"):
        assert play(where, bundle, [call])[0]["tokens"] == text[11:]


def test_a_seed_gives_one_text_everywhere(bundle):
    calls = [{"ids": PROMPT, "seed": seed, "top_k": 20, "top_p": 0.95, "temperature": 2} for seed in (7, 8)]
    [first, *others] = ([result["tokens"] for result in play(where, bundle, calls)] for where in WHERE[::2])
    assert first[0] != first[1] and others == [first] * 2


@pytest.mark.parametrize(
    "settings",
    [{}, {"temperature": 0.6}, {"top_k": 7}, {"top_p": 0.6}, {"top_k": 30, "top_p": 0.8, "temperature": 1.5}],
)
def test_tokens_are_drawn_as_often_as_they_should_be(settings, random):
    logits = 2 * normal(random, 3000) + 40
    chances = np.exp((logits.astype(np.float64) - logits.max()) / settings.get("temperature", 1))
    order = np.argsort(-chances)
    chances[order[settings.get("top_k", len(order)) :]] = 0
    ahead = np.cumsum(chances[order]) - chances[order]
    chances[order[ahead >= settings.get("top_p", 2) * chances.sum()]] = 0
    with gpuconv.Session(gpuconv.convert(fixed_logits(logits), targets=["wasm"], context=1500)) as session:
        counts = np.bincount(list(session.generate([0], seed=1, **settings)), minlength=len(logits))
    assert not counts[chances == 0].any()
    expected = (chances * counts.sum() / chances.sum())[order]
    bins = np.unique(np.searchsorted(np.cumsum(expected), np.linspace(0, counts.sum(), 30, endpoint=False)))
    assert chisquare(np.add.reduceat(counts[order], bins), np.add.reduceat(expected, bins)).pvalue > 1e-3


ENCODER = "(float[1, length, 4] x) => (float[1, length, 4] {}) {{ {} = {} }}"
STEP = """
    x = Gather (table, input_ids)
    present_key = Concat <axis = 1> (past_key, x)
    own = ReduceSum (present_key, rows)
    other = ReduceSum (cross, rows)
    both = Add (own, other)
    turned = Sin (both)
    logits = MatMul (turned, head)"""
PLAIN = f"""(int64[1, new] input_ids, float[1, seen, 4] past_key, float[1, source, 4] past_encoder_key)
    => (float[1, 1, 9] logits, float[1, ?, 4] present_key) {{ cross = Identity (past_encoder_key) {STEP} }}"""
MERGED = f"""(int64[1, new] input_ids, float[1, seen, 4] past_key, float[1, source, 4] past_encoder_key,
              float[1, length, 4] encoder_hidden_states, bool[1] use_cache_branch)
    => (float[1, 1, 9] logits, float[1, ?, 4] present_key, float[1, ?, 4] present_encoder_key) {{
    present_encoder_key = If (use_cache_branch) <
        then_branch = a () => (float kept) {{ kept = Identity (past_encoder_key) }},
        else_branch = b () => (float made) {{ made = Tanh (encoder_hidden_states) }}>
    cross = Identity (present_encoder_key) {STEP} }}"""


@pytest.mark.parametrize("where", [("python", "webgpu"), ("page", "webgpu"), ("page", "webgl")], ids="-".join)
@pytest.mark.parametrize(
    ("decoder", "output", "value"),
    [(PLAIN, "present_encoder_key", "Tanh (x)"), (MERGED, "last_hidden_state", "Identity (x)")],
    ids=["plain", "merged"],
)
def test_an_encoder_runs_once_and_its_result_stays_on_the_device(decoder, output, value, where, random):
    table, head = normal(random, 9, 4), normal(random, 4, 9)

    def greedy(source, text):
        for _ in range(5):
            text = [*text, int((np.sin(table[text].sum(0) + np.tanh(source[0]).sum(0)) @ head).argmax())]
        return text[-5:]

    entries = {"encode": parse(ENCODER.format(output, output, value))}
    model = parse(decoder, table=table, head=head, rows=np.int64([1]))
    bundle = gpuconv.convert(model, targets=where[1:], context=12, entries=entries, gpu="integrated")
    first, second = normal(random, 1, 7, 4), normal(random, 1, 3, 4)
    calls = [
        {"ids": [1]},
        {"ids": [1], "source": first.tolist()},
        {"ids": [2, 5]},
        {"ids": [2, 5], "source": second.tolist()},
    ]
    refused, *results = play(where, bundle, [call | {"temperature": 0, "max_tokens": 5} for call in calls])
    assert "as source" in refused["error"]
    assert [r["tokens"] for r in results] == [greedy(first, [1]), greedy(first, [2, 5]), greedy(second, [2, 5])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(float[2] x) => (float[2] y) { y = Relu (x) }", "inputs are x.*\n.*--state"),
        (
            "(int64[1, n] input_ids, float[1, s] past_key) => (float[1, s] y) { y = Relu (past_key) }",
            "matches 'past_key'",
        ),
        (
            "(int64[1, n] input_ids, float[1, s] past_key, float[1] odd) => (float[1] y) { y = Relu (odd) }",
            "--fix odd=",
        ),
        ("(int64[1, n] input_ids, float[1, s, d] past_key) => (float[1, s, d] y) { y = Relu (past_key) }", "--dim d=N"),
    ],
)
def test_a_model_that_is_no_decoder_is_told_what_was_looked_for(text, message):
    with pytest.raises(gpuconv.UsageError, match=message):
        gpuconv.convert(parse(text), context=16)


def test_a_page_on_wasm_decodes_by_the_plan_for_one_row_and_takes_events_meanwhile(bundle):
    script = """
    const model = await (await import("./gpuconv.js")).load("./", { targets: ["wasm"] });
    for await (const token of model.generate([1, 2], { maxTokens: 2 })); // after which nothing is left to fetch
    await model.run({ input_ids: { data: Int32Array.of(1), shape: [1, 1] } });
    export const { sizes } = model.variant, tokens = [];
    const stopper = new AbortController();
    onmessage = () => stopper.abort();
    for await (const token of model.generate([1, 2], { signal: stopper.signal })) postMessage(tokens.push(token));
    """
    found = exports_of(script, bundle.files())
    assert found["sizes"] == [{"size": "new", "max": 1}]
    assert 0 < len(found["tokens"]) < 20
