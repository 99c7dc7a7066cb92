"""How `load` gets a bundle's files: from paths, through the cache, under a page's policy, and when things go wrong."""

import json
import subprocess
import threading
from pathlib import Path

import pytest

from gpuconv.runtime.browser.server import Handler, Server
from gpuconv.target import TARGETS
from tests.browser import small
from tests.browser.small import PRELUDE, assert_right, script

ROOT = Path(__file__).parents[2]
ON_WASM = ("wasm",)
CACHED = """const cached = async () => (await (await caches.open("gpuconv")).keys()).map((key) => new URL(key.url));
    const holds = async (count) => (await until(async () => (await cached()).length === count), cached());"""


def in_node(folder, body):
    runtime = json.dumps((ROOT / "gpuconv/runtime/js/gpuconv.js").as_uri())
    code = (
        f"import {{ load }} from {runtime}; {PRELUDE} console.log(JSON.stringify(await (async () => {{ {body} }})()));"
    )
    done = subprocess.run(["node", "--input-type=module"], input=code, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def under(folder, bundle):
    return {f"{folder}/{name}": data for name, data in bundle.files().items()}


def test_the_committed_runtime_is_a_fresh_build(tmp_path):
    subprocess.run(["node", ROOT / "scripts/build-runtime.js", tmp_path], check=True)
    built, committed = (
        {path.name: path.read_bytes() for path in folder.glob("gpuconv*")}
        for folder in (tmp_path, ROOT / "gpuconv/runtime/js")
    )
    assert "gpuconv.js" in built
    assert [name for name in built | committed if built.get(name) != committed.get(name)] == [], "run `npm run build`"


def test_in_node_a_path_is_no_url(tmp_path):
    small.bundle(1, ON_WASM).save(tmp_path / "out")
    paths = ["out/run#2", "out/50%25 done", "out/déjà"]
    for path in paths:
        small.bundle().save(tmp_path / path)
    places = [*paths, str(tmp_path / paths[0]), f"{paths[0]}/manifest.json", (tmp_path / paths[0]).as_uri()]
    body = f"return Promise.all({json.dumps(places)}.map((path) => load(path, {{ threads: 2 }}).then(y)));"
    assert_right(*in_node(tmp_path, body))  # which also shows that threads let the process end


def test_in_node_a_path_may_be_of_windows(tmp_path):
    small.bundle().save(tmp_path)
    folders = ["C:\\models\\run#2", "d:\\a b", "\\\\server\\share\\out"]
    results, read = in_node(
        tmp_path,
        f"""const [real, read, windows] = [process.getBuiltinModule, new Set(), {{ windows: true }}];
        const [url, path, fs] = ["url", "path/win32", "fs/promises"].map(real);
        const readFile = (address) => {{
            const {{ dir, base }} = path.parse(url.fileURLToPath(address, windows));
            read.add(dir.toLowerCase());
            return fs.readFile(base);
        }};
        const pathToFileURL = (given) => url.pathToFileURL(given, windows);
        const modules = {{ url: {{ pathToFileURL }}, "fs/promises": {{ readFile }} }};
        process.getBuiltinModule = (name) => modules[name] ?? real(name);
        return [await Promise.all({json.dumps(folders)}.map((folder) => load(folder).then(y))), [...read]];""",
    )
    assert_right(*results)
    assert set(read) == {folder.lower() for folder in folders}


def test_in_node_a_signal_ends_the_load(tmp_path):
    small.bundle().save(tmp_path)
    assert in_node(tmp_path, 'return failure(load(".", { signal: AbortSignal.abort(new Error("stop")) }));') == "stop"


def test_a_bundle_that_git_gave_crlf_loads_and_is_cached(visit):
    files = small.bundle().files()
    texts = [name for name in files if name.endswith((".json", ".js", ".wgsl", ".glsl"))]
    page = visit(files | {name: bytes(files[name]).replace(b"\n", b"\r\n") for name in texts})
    body = f"""const results = [];
        for (const target of {list(TARGETS)}) results.push(await y(await load("./", {{ targets: [target] }})));
        return results;"""
    assert_right(*script(page, body))
    page.requests.clear()
    assert_right(*script(page, body))
    assert set(page.requests) == {"manifest.json"}


def test_the_cache_keeps_only_what_the_bundle_at_each_address_lists(visit):
    old, new, other = (small.bundle(seed, ON_WASM) for seed in (1, 2, 3))
    page = visit(old.files() | under("a", old) | under("b", other))

    def load(folder, count):
        body = f'{CACHED} return [await y(await load("{folder}")), (await holds({count})).map((url) => url.pathname)];'
        result, keys = script(page, body)
        return result, {key.rpartition("/")[2] for key in keys}

    def hashes(*bundles):
        used = [(b, n) for b in bundles for n in (b.plan().module.relaxed, *(pool.blob for pool in b.plan().pools))]
        return {"manifest"} | {bundle.manifest.blobs[number].sha256 for bundle, number in used if number is not None}

    assert load("a", len(hashes(old)))[1] == hashes(old)
    assert load("b", len(hashes(old, other)) + 1)[1] == hashes(old, other)
    page.files.update(under("a", new))
    result, keys = load("a", len(hashes(new, other)) + 1)
    assert_right(result, seed=2)
    assert keys == hashes(new, other)
    for blob in other.manifest.blobs:
        del page.files[f"b/{blob.file}"]
    assert_right(script(page, 'return y(await load("b"));'), seed=3)
    assert "HTTP 404" in script(page, 'return failure(load("b", { cache: false }));')


def test_all_is_in_the_cache_once_load_returns_unless_it_is_full(visit):
    body = f"""{CACHED} const {{ put }} = Cache.prototype;
        Cache.prototype.put = () => Promise.reject(new DOMException("full", "QuotaExceededError"));
        const [result, none] = [await y(await load("./")), await cached()];
        Cache.prototype.put = async function (...given) {{
            await new Promise((wake) => setTimeout(wake, 200)); // a slow disk
            return put.apply(this, given);
        }};
        await load("./");
        return [result, none.length, (await cached()).length];"""
    result, *counts = script(visit(small.bundle(1, ON_WASM).files()), body)
    assert_right(result, seed=1)
    assert counts == [0, 3]  # the manifest, the module and the weights


def test_what_the_caller_does_is_no_damage(visit):
    body = """const messages = [];
        for (const round of ["from the network", "from the cache"]) {
            const stop = new AbortController();
            messages.push(
                await failure(load("./", { onProgress() { throw new Error("mine"); } })),
                await failure(load("./", { onProgress: () => stop.abort(new Error("stop")), signal: stop.signal })),
            );
            await load("./");
        }
        return messages;"""
    assert script(visit(small.bundle(1, ON_WASM).files()), body) == ["mine", "stop"] * 2


class CutsWeightsShort(Handler):
    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()
        if "weights" in self.path:
            self.wfile.write(b"half")
            raise ConnectionAbortedError


def test_a_dropped_connection_is_no_damage(visit):
    files = small.bundle().files()
    with Server(files, handler=CutsWeightsShort) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        body = f'return Promise.all([{{}}, {{ onProgress() {{}} }}].map((o) => failure(load("{server.url}", o))));'
        messages = script(visit(files), body)
        server.shutdown()
    assert [message.startswith(f"gpuconv: cannot fetch {server.url}weights") for message in messages] == [True, True]


@pytest.mark.parametrize(
    ("policy", "target", "workers"),
    [
        ("default-src 'self' 'wasm-unsafe-eval'; worker-src blob:", "wasm", 1),
        ("default-src 'self' 'wasm-unsafe-eval'", "wasm", 0),
        ("require-trusted-types-for 'script'", "wasm", 0),
        ("default-src 'self'", "webgl", 0),
    ],
)
def test_works_under_a_pages_policy(visit, policy, target, workers):
    head = f'<!doctype html><meta http-equiv="Content-Security-Policy" content="{policy}">'
    page = visit(small.bundle().files() | {"index.html": head.encode()})
    body = f"""const [ends, Real] = [[], Worker];
        globalThis.Worker = function (url) {{
            const worker = new Real(url);
            ends.push(new Promise((end) => (worker.onerror = () => end(0), {workers} && setTimeout(end, 300, 1))));
            return worker;
        }};
        const model = await load("./", {{ targets: ["wasm", "webgl"], threads: 2 }});
        return [model.target, await y(model), (await Promise.all(ends)).filter(Boolean).length];"""
    chosen, result, started = script(page, body)
    assert (chosen, started) == (target, workers)
    assert_right(result)
