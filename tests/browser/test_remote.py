"""The adapters that are browsers: `remote` with a real one, and with a page that is not ours, and `chromium`."""

import http.client
import json
import queue
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest

import gpuconv
from gpuconv.cli import main
from gpuconv.gpus import read_gpu
from gpuconv.runtime.browser import link, remote
from gpuconv.schedule.tiling.tuning import read_tuning
from tests.browser.conftest import INSECURE_HOST
from tests.graphs import error, parse, reference
from tests.profile.helpers import save_model

MODEL = "(float[N, 24] x) => (float[N, 8] y) { [product] a = MatMul(x, w) [soft] y = Softmax(a) }"
X = np.random.default_rng(0).random((4, 24), np.float32)
RUN = ["run", "m.onnx", "--input=x=x.npy", "-o", "y.npz", "--adapter=remote"]
QUICK = ["--runs=3", "--seconds=0.05", "--no-roofline"]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a command in a thread, and gives the address that it prints and the future of its exit status."""
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "m.onnx", MODEL, w=(24, 8))
    np.save("x.npy", X)
    links, announce = queue.Queue(), remote._announce
    monkeypatch.setattr(remote, "_announce", lambda link, *rest: (announce(link, *rest), links.put(link.url)))
    with ThreadPoolExecutor() as pool:

        def start(*words):
            status = pool.submit(main, [*words, "--wait=60"])
            return links.get(timeout=60), status

        yield start


def said(capsys):
    return " ".join(capsys.readouterr().err.split())


def until_done(page, status):
    while not status.done():
        page.wait_for_timeout(100)
    return status.result()


def test_one_visit_serves_a_chain_of_commands(browser, start, capsys):
    url, status = start(*RUN, "verify", "--json=v.json", "profile", "--json=p.json", *QUICK)
    with browser.new_page() as page:
        page.goto(url)
        assert until_done(page, status) == 0
        page.wait_for_function("document.querySelector('output').value.includes('has ended')")
    assert error(np.load("y.npz")["y"], reference("m.onnx", {"x": X})["y"]) < 1e-5
    checked, report = (json.loads(Path(name).read_text()) for name in ("v.json", "p.json"))
    assert checked["passed"] and checked["adapter"] == report["adapter"]
    assert report["adapter"]["kind"] == "remote" and re.search(
        r"Chrom\w+ \d+.* on .* with \w+", report["adapter"]["name"]
    )
    assert (report["target"], report["kernel_timer"]) == ("webgpu", "timestamp queries")
    assert [kernel["sources"] for kernel in report["kernels"] if kernel["ms"] > 0] == [["product"], ["soft"]]
    assert report["pipelined"]["ms"] > 0
    text = said(capsys)
    assert url in text and url.startswith("http://127.0.0.1:") and "█▀" in text and "adb reverse" in text


def test_a_phone_gets_webgpu_through_the_certificate(browser, start, monkeypatch, capsys):
    monkeypatch.setattr(remote, "_is_loopback", lambda host: False)
    url, status = start(*RUN)
    with browser.new_page(ignore_https_errors=True) as page:
        page.goto(url.replace("127.0.0.1", INSECURE_HOST))
        assert until_done(page, status) == 0
    out, err = capsys.readouterr()
    assert url.startswith("https:") and re.search("([0-9A-F]{2}:){31}", err) and "webgpu on" in " ".join(out.split())


def test_without_webgpu_it_takes_the_next_target_or_says_why(browser, start, capsys):
    for words, wanted in ([], 0), (["--target=webgpu"], 3):
        url, status = start(*RUN, *words)
        with browser.new_page() as page:
            page.goto(url.replace("127.0.0.1", INSECURE_HOST))
            assert until_done(page, status) == wanted
    out, err = (" ".join(text.split()) for text in capsys.readouterr())
    assert "webgl on browser" in out and "has no webgpu; WebGPU needs HTTPS" in err


def test_a_page_that_is_closed_ends_the_command(browser, start, capsys):
    url, status = start("profile", "m.onnx", "--dim=N=4", "--seconds=3000", "--runs=10000000", "--adapter=remote")
    with browser.new_page() as page, page.expect_request("**/input-*"):
        page.goto(url)
    assert status.result(timeout=link.SILENCE / 2) == 3
    assert "the page went away" in said(capsys)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*RUN, "--wait=1"], "no browser opened the address in 1 s"),
        ([*RUN, "--certificate=x.npy"], "it must be PEM"),
        ([*RUN[:-1], "--port=0"], "--port applies to --adapter remote"),
        (["batch", "models.yaml"], "its adapter cannot be remote"),
    ],
)
def test_what_goes_wrong_before_a_visit(start, words, message, capsys):
    Path("models.yaml").write_text("models: [{path: m.onnx, adapter: Remote}]")
    assert main(words) in (2, 3)
    assert message in said(capsys)


def test_a_wildcard_host_is_shown_as_the_likeliest_address(monkeypatch):
    addresses = ["127.0.0.1", "172.17.0.1", ("fe80::1", 0, 2), "169.254.1.1", "10.0.0.5", "192.168.1.7"]
    monkeypatch.setattr(
        "ifaddr.get_adapters", lambda: [SimpleNamespace(ips=[SimpleNamespace(ip=ip) for ip in addresses])]
    )
    assert remote.reachable_hosts("0.0.0.0") == ["192.168.1.7", "10.0.0.5", "172.17.0.1"]


def ask(url, method="GET", body=None, **headers):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request(method, parts.path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


def test_only_the_first_page_with_the_token_is_served_and_only_the_jobs_files():
    with closing(link.Link(files={"weights.bin": b"secret"})) as own:
        top = own.url.removesuffix(f"{own.token}/")
        assert ask(f"{own.url}weights.bin") == (200, b"secret") and len(own.token) >= 20
        wrong = [
            top,
            f"{top}weights.bin",
            f"{top}{'a' * 22}/weights.bin",
            f"{own.url}../pyproject.toml",
            f"{own.url}link.py",
        ]
        assert {ask(url) for url in wrong} == {(404, b"")}
        assert ask(f"{top}{'a' * 22}/next", "POST", Visitor="a")[0] == 404 and not own.wait(0)
        assert [ask(f"{own.url}next", "POST", Visitor=name)[0] for name in "ab"] == [204, 409]


REPLIES = {
    "describe": {"browser": "Evil\x1b[2J\nBrowser", "wasm": {}},
    "open": [1, 1],
    "feed": None,
    "run": {"ms": 1, "shapes": [[4, 8]], "state": {}},
    "outputs": bytes(4 * 4 * 8),
    "timeRuns": [300] * 4,
    "timeParts": {"times": [1] * 6},
    "close": None,
}


def play(url, replies):
    """A page that answers from a table, until it has no answer."""
    headers, body = {}, b""
    while True:
        try:
            status, data = ask(f"{url}next", "POST", body, Visitor="mock", **headers)
        except OSError:
            return
        headers, body = {}, b""
        if status not in (200, 204) or (status == 200 and (call := json.loads(data))["name"] not in replies):
            return
        if status == 200:
            reply, headers = replies[call["name"]], {"Call": call["number"]}
            body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "connected to Evil [2J Browser"),
        ({"describe": {"webgpu": {"limits": {"max_workgroups": -1}}}}, "no valid limits"),
        ({"describe": {"cores": [], "browser": 7}}, "a browser has no webgpu or webgl or wasm"),
        ({"open": b"[" * 50_000}, "is not JSON"),
        ({"open": b" " * 100_000}, "sent 100,000 bytes"),
        ({"run": []}, "no valid result"),
        ({"outputs": bytes(129)}, "at most 128 were due"),
        ({"outputs": bytes(127)}, "no valid outputs"),
        ({"timeRuns": [float("nan")]}, "no valid times"),
        ({"timeParts": {"times": [1]}}, "no valid list of times"),
    ],
)
def test_replies_are_checked(start, change, message, capsys):
    url, status = start("profile", "m.onnx", "--dim=N=4", "--adapter=remote", *QUICK)
    play(url, REPLIES | change)
    assert status.result() == (3 if change else 0)
    out, err = capsys.readouterr()
    assert message in " ".join(err.split()) and "\x1b" not in out + err


def test_a_page_that_falls_silent_ends_the_command(start, monkeypatch, capsys):
    monkeypatch.setattr(link, "SILENCE", 1)
    url, status = start(*RUN)
    threading.Thread(target=play, args=(url, {"describe": REPLIES["describe"]}), daemon=True).start()
    assert status.result() == 3
    assert "the page has been silent" in said(capsys)


def test_tune_in_chromium_writes_what_convert_takes(start):
    sizes = "--dim=N=1..4"
    assert main(["tune", "m.onnx", sizes, "--adapter=chromium", "--budget=0.5", "-o", "phone.json"]) == 0
    tuning, gpu = read_tuning(Path("phone.json")), read_gpu(Path("phone.gpu.yaml"))
    [trials, *_] = tuning.trials.values()
    assert "Chrom" in tuning.adapter and len(trials) > 1 and all(us and us > 0 for us in trials.values())
    assert gpu.like == tuning.gpu
    assert main(["verify", "m.onnx", sizes, "--gpu=phone.gpu.yaml", "--tuning=phone.json", "--adapter=chromium"]) == 0


def test_a_short_kernel_is_repeated_until_a_rounded_clock_sees_it(visit):
    """Each dispatch takes 3 µs by a clock that ticks every 100."""
    before = """const { dispatchWorkgroups, end } = GPUComputePassEncoder.prototype;
        const { getMappedRange } = GPUBuffer.prototype;
        let [now, last, passes] = [1e9, 0, []];
        Object.assign(GPUComputePassEncoder.prototype, {
            dispatchWorkgroups() { last += 3000; },
            end() { passes.push(now += 777, now += last), last = 0, end.call(this); },
        });
        GPUBuffer.prototype.getMappedRange = function (...given) {
            if (given.length) return getMappedRange.apply(this, given);
            return BigUint64Array.from(passes.slice(-this.size / 8), (ns) => BigInt(ns - (ns % 1e5))).buffer;
        };"""
    model = parse(MODEL, w=np.ones((24, 8), np.float32))
    times = visit(gpuconv.convert(model, dims={"N": 4}).files(), before=before).evaluate(
        """async () => (await (await import("./gpuconv.js")).load("./"))
            .time({ x: { data: new Float32Array(96), shape: [4, 24] } })"""
    )
    assert times["timer"] == "gpu" and np.allclose(times["steps"], [0.003] * 2, rtol=0.1)
