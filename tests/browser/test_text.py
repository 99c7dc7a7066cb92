"""Embeddings and chats in a page, and their examples."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import Error as PageError
from tokenizers import Tokenizer

import gpuconv
from gpuconv.cli.serve import _read_page
from gpuconv.target import TARGETS
from tests.graphs import error
from tests.sources import checkpoints
from tests.sources.checkpoints import greedy, plain_embedder, save_pooling

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Its tokenizer, as the library in Rust runs it, and its table."""
    monkeypatch.setenv("GPUCONV_CACHE", str(tmp_path / "cache"))
    table = plain_embedder(tmp_path)
    save_pooling(tmp_path, pooling_mode="mean")
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.enable_truncation(24)
    return tokenizer, table


def script(page, body, argument=None):
    return page.evaluate(
        f"async (given) => {{ const {{ loadText }} = await import('./gpuconv-text.js'); {body} }}", argument
    )


@pytest.mark.parametrize("dims", [{}, {"texts": 3, "length": (4, 24, 4)}])
def test_any_number_of_texts_are_embedded_in_batches_of_like_length(dims, repository, visit, tmp_path, random):
    tokenizer, table = repository
    texts = ["", "Éa, 東!", *("".join(random.choice(list("abc "), length)) for length in random.integers(1, 50, 60))]
    page = visit(gpuconv.convert(tmp_path, targets=["wasm"], dims=dims).files())
    vectors, masks, none = script(
        page,
        """const { model, embed } = await loadText(), { run } = model, masks = [];
        model.run = (inputs) => (masks.push([...inputs.attention_mask.data]), run(inputs));
        return [(await embed(given)).map((vector) => [...vector]), masks, await embed([])];""",
        texts,
    )
    assert error(np.array(vectors), np.array([table[tokenizer.encode(text).ids].mean(0) for text in texts])) < 1e-6
    assert len(masks) < (25 if dims else 10) and np.concatenate(masks).mean() > 0.8 and none == []


def test_pairs_are_cut_as_tokenizers_cuts_them_and_bad_calls_are_refused(repository, visit, tmp_path):
    tokenizer, pairs = repository[0], [("a b", "c " * 40), ("d " * 30, "e"), ("f", "g")]
    page = visit(gpuconv.convert(tmp_path, targets=["wasm"]).files())
    tokenizer.enable_padding()
    ids = script(page, "return [...(await loadText()).inputs(given).input_ids.data];", list(map(list, pairs)))
    assert ids == [token for each in tokenizer.encode_batch(pairs) for token in each.ids]
    for call, message in (
        ("embed('a')", "an array of strings"),
        ("embed(['a'], { signal: AbortSignal.abort() })", "abort"),
    ):
        with pytest.raises(PageError, match=message):
            script(page, f"await (await loadText()).{call};")
    page.files.update(
        gpuconv.convert(tmp_path / "onnx/model.onnx", targets=["wasm"], dims={"texts": 1, "length": 2}).files()
    )
    with pytest.raises(PageError, match="has no tokenizer"):
        script(page, "await loadText();")


def example(name, bundle):
    return {**_read_page(EXAMPLES / name), **{f"model/{file}": data for file, data in bundle.files().items()}}


def status(page, start):
    page.wait_for_function(f"document.querySelector('output').value.startsWith({start!r})", timeout=120_000)
    return page.locator("output").inner_text()


def test_the_search_example_finds_passages_by_their_meaning(visit, exports):
    page = visit(example("search", gpuconv.convert("hf:sentence-transformers/all-MiniLM-L6-v2", targets=["wasm"])))
    assert "on wasm" in status(page, "Searched")
    for query, found in ("training my dog", "Puppies learn"), ("the wifi is down", "Restart the router"):
        page.fill("input", query)
        page.locator("li:first-child", has_text=found).wait_for()
    page.click("summary")
    page.fill("textarea", "<b>Bread</b>\n\nA modem")
    page.focus("input")
    page.locator("li:nth-child(2):last-child", has_text="<b>Bread</b>").wait_for()


@pytest.mark.parametrize("name", ["search", "chat"])
def test_an_example_says_when_the_device_cannot_run_it(name, repository, visit, tmp_path):
    page = visit(example(name, gpuconv.convert(tmp_path, gpu="mobile")), before="delete Navigator.prototype.gpu")
    assert "there is no WebGPU here" in status(page, "The model cannot run here")


@pytest.fixture
def talker(tmp_path, exports):
    checkpoints.llama(tmp_path / "tuned-1.5")
    return tmp_path / "tuned-1.5"


def ask(page, question):
    page.fill("input", question)
    page.click("button")
    page.get_by_role("button", name="Send").wait_for(timeout=300_000)
    return page.locator("main p").last.text_content()


@pytest.mark.parametrize("target", ["wasm", *(pytest.param(x, marks=pytest.mark.sweep) for x in ("webgpu", "webgl"))])
def test_the_chat_example_answers_as_transformers_does_in_60_kb_and_then_offline(target, talker, visit):
    files = example("chat", gpuconv.convert(talker, targets=[target], context=64))
    page = visit(files)
    assert f"Ready on {target}" in status(page, "Ready")
    scripts = {name: data for name, data in files.items() if name.endswith(".js") and Path(name).name in page.requests}
    loaded = [*scripts.values(), *(files[f"model/gpuconv-{other}.js"] for other in TARGETS if other != target)]
    assert "model/gpuconv-chat.js" in scripts and sum(len(gzip.compress(data)) for data in loaded) < 60_000

    for name in set(files).difference(scripts, ["index.html"]):
        page.route(f"**/{name}", lambda route: route.abort("internetdisconnected"))
    page.reload()
    status(page, "Ready")
    assert ask(page, "Où est <b>?") == greedy(talker, [{"role": "user", "content": "Où est <b>?"}], context=64)
    assert f"tokens a second on {target}" in page.locator("output").inner_text()
    ask(page, "a" * 99)
    assert "must have from 1 to 64" in status(page, "The model could not answer")


def test_a_chat_follows_its_conversation_and_stops_when_it_is_told(talker, visit):
    messages = [{"role": role, "content": f" {role} "} for role in ("system", "user", "assistant", "user")]
    page = visit(gpuconv.convert(talker, targets=["wasm"]).files())
    whole, stopped = page.evaluate(
        """async (messages) => {
            const chat = await (await import("./gpuconv-chat.js")).loadChat(), stop = new AbortController();
            let [whole, stopped] = ["", ""];
            for await (const text of chat.reply(messages, { signal: stop.signal })) (stopped += text), stop.abort();
            for await (const text of chat.reply(messages)) whole += text;
            return [whole, stopped];
        }""",
        messages,
    )
    assert (
        whole == greedy(talker, messages, context=160) and whole.startswith(stopped) and 0 < len(stopped) < len(whole)
    )


@pytest.mark.sweep
def test_the_chat_example_runs_a_real_model_and_its_button_stops_it(visit):
    name, question = "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?"
    page = visit(example("chat", gpuconv.convert(f"hf:{name}", targets=["wasm"])))
    status(page, "Ready")
    assert ask(page, question) == greedy(name, [{"role": "user", "content": question}], context=2048)
    page.fill("input", "Write a long story about a dragon.")
    page.click("button")
    page.wait_for_function("document.querySelectorAll('main p')[3].textContent.length > 20", timeout=120_000)
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Send").wait_for()
    assert len(page.locator("main p").last.text_content()) < 200
