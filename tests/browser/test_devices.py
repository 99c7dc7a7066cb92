"""A model's life on a device: which one it gets, how it is paced, what a loss does, and what it holds."""

import dataclasses

import numpy as np
import pytest

import gpuconv
from gpuconv.target import TARGETS
from tests.browser import small
from tests.browser.conftest import AS_HARDWARE
from tests.browser.small import assert_right, script
from tests.graphs import error, normal, parse

# `spy(prototype, name, hear)` tells `hear` of each call and its result.
SPY = """globalThis.spy = (prototype, name, hear) => {
        const real = prototype[name];
        prototype[name] = function (...given) {
            const result = real.apply(this, given);
            return hear.call(this, result, ...given) ?? result;
        };
    };"""
GL = "WebGL2RenderingContext.prototype"


@pytest.fixture
def page(visit):
    return visit(small.bundle().files(), before=AS_HARDWARE + SPY)


def test_a_gpu_in_software_is_tried_last(visit):
    without = {f"gpu/{name}": data for name, data in small.bundle(0, ("webgpu", "webgl")).files().items()}
    chosen, reasons, results = script(
        visit(small.bundle().files() | without),
        """const models = [await load("./"), await load("./", { targets: ["webgl", "wasm"] }), await load("gpu")];
        WebAssembly.validate = () => false;
        models.push(await load("./"));
        return [models.map((m) => m.target), models[0].fallbacks.map((f) => f.reason), await y(models[3])];""",
    )
    assert chosen == ["wasm", "webgl", "webgpu", "webgpu"]
    assert reasons == ["its GPU is in software"] * 2
    assert_right(results)


def test_models_share_a_context_even_where_an_offscreen_canvas_has_none(page):
    made, results = script(
        page,
        """let made = 0;
        OffscreenCanvas.prototype.getContext = () => null; // as in Safari 16
        spy(HTMLCanvasElement.prototype, "getContext", () => void made++);
        const models = await Promise.all([0, 1, 2].map(() => load("./", { targets: ["webgl"] })));
        const results = await Promise.all(models.map(y));
        await models[0].dispose();
        return [made, [...results, await y(models[1])]];""",
    )
    assert made == 1
    assert_right(*results)


def test_a_lost_device_is_replaced_once_and_then_the_next_target_is(page):
    targets, reason, results = script(
        page,
        """const stop = new AbortController();
        const model = await load("./", { signal: stop.signal, cache: false });
        stop.abort();
        const [targets, results] = [[], []];
        model.device.destroy();
        results.push(await y(model)), targets.push(model.target);
        const running = y(model);
        model.device.destroy();
        results.push(await running), targets.push(model.target);
        return [targets, model.fallbacks, results];""",
    )
    assert (targets, reason) == (["webgpu", "webgl"], [{"target": "webgpu", "reason": "its device was lost twice"}])
    assert_right(*results)


def test_a_run_that_loses_every_device_is_not_submitted_for_ever(page):
    message, losses = script(
        page,
        """const model = await load("./", { targets: ["webgpu"] });
        const lost = new Set();
        spy(GPUComputePassEncoder.prototype, "end", () => void (lost.add(model.device), model.device.destroy()));
        return [await failure(y(model)), lost.size];""",
    )
    assert ("the device was lost" in message, losses) == (True, 2)


@pytest.mark.parametrize(
    ("target", "work", "wait"),
    [
        (
            "webgpu",
            "GPUComputePassEncoder.prototype, 'dispatchWorkgroups'",
            "GPUQueue.prototype, 'onSubmittedWorkDone'",
        ),
        ("webgl", f"{GL}, 'drawArrays'", f"{GL}, 'fenceSync'"),
    ],
)
def test_a_long_run_is_cut_until_the_device_proves_fast(visit, target, work, wait):
    """Each step claims 2 GFLOP, and the page's clock moves only as the device that is pretended would take."""
    bundle = small.bundle().narrowed(features=())
    plans = [
        dataclasses.replace(plan, steps=[dataclasses.replace(step, flops=2 * 10**9) for step in plan.steps])
        for plan in bundle.manifest.plans
    ]
    heavy = gpuconv.Bundle(dataclasses.replace(bundle.manifest, plans=plans), bundle.blobs)
    runs = script(
        visit(heavy.files(), before=SPY),
        f"""const model = await load("./", {{ targets: ["{target}"] }});
        let [clock, ms, counts, owed] = [0, 0, [], 0];
        performance.now = () => clock;
        spy({work}, () => void (counts[counts.length - 1]++, owed++));
        const pass = () => queueMicrotask(() => ((clock += owed * ms), (owed = 0)));
        spy({wait}, () => void (counts.push(0), pass()));
        spy(GPUBuffer.prototype, "mapAsync", pass);
        const runs = [];
        for (ms of [40, 90, 90, 1, 1]) {{
            counts = [0];
            runs.push([await y(model), counts.filter(Boolean)]);
        }}
        return runs;""",
    )
    assert_right(*(result for result, _ in runs))
    assert [runs[number][1] for number in (0, 2, 4)] == [[2] * 3, [1] * 6, [6]]


def test_waiting_is_prompt_but_never_spins_for_long_or_when_hidden(page):
    shown, hidden = script(
        page,
        """const model = await load("./");
        let nudges = 0;
        spy(GPUQueue.prototype, "submit", (_, commands) => void (nudges += !commands.length));
        let [clock, arrive] = [0, () => {}];
        const { setTimeout: later } = globalThis;
        performance.now = () => (clock += 0.1);
        globalThis.setTimeout = (wake, ms) => later(() => ((clock += ms) > 2000 && arrive(), wake()));
        spy(GPUBuffer.prototype, "mapAsync", (mapped) => new Promise((go) => (arrive = go)).then(() => mapped));
        await y(model);
        const shown = nudges;
        Object.defineProperty(document, "hidden", { value: true });
        await Promise.all([y(model), new Promise((wake) => later(wake, 50)).then(() => arrive())]);
        return [shown, nudges - shown];""",
    )
    assert 10 < shown < 200 and hidden == 0  # in two seconds, where spinning would make 20,000


@pytest.mark.parametrize("target", TARGETS)
def test_the_heap_holds_no_weights_after_load_and_nothing_after_dispose(visit, target, random):
    table = normal(random, 2048, 1024)
    model = parse("(int32[1] at) => (float[1, 1024] y) { y = Gather(table, at) }", table=table)
    loaded, row, (disposed, *held), with_a_copy = script(
        visit(gpuconv.convert(model, targets=[target], gpu="integrated").files(), before=SPY),
        f"""const [live, memories] = [new Set(), []];
        for (const [prototype, make] of [[GPUDevice.prototype, "createBuffer"], [{GL}, "createTexture"]])
            spy(prototype, make, (made) => void live.add(made));
        spy(GPUBuffer.prototype, "destroy", function () {{ live.delete(this); }});
        spy({GL}, "deleteTexture", (_, texture) => void live.delete(texture));
        spy(WebAssembly, "instantiate", (_, __, {{ env }}) => void memories.push(new WeakRef(env.memory)));
        const bytes = async () => {{
            for (let i = 0; i < 2; i++) await gc({{ type: "major", execution: "async", flavor: "last-resort" }});
            return performance.memory.usedJSHeapSize;
        }};
        const start = await bytes();
        globalThis.model = await load("./", {{ threads: 2 }});
        const loaded = (await bytes()) - start - (memories[0]?.deref().buffer.byteLength ?? 0);
        const {{ y: row }} = await model.run({{ at: {{ data: Int32Array.of(7), shape: [1] }} }});
        const count = () => live.size + memories.filter((memory) => memory.deref()).length;
        const before = count();
        await model.dispose();
        const held = [(await bytes()) - start, before > 0, count()];
        globalThis.copy = new Uint8Array({table.nbytes}).fill(1);
        return [loaded, Array.from(row.data), held, (await bytes()) - start];""",
    )
    assert row == table[7].tolist()
    assert max(loaded, disposed) < table.nbytes / 4 < with_a_copy and held == [True, 0]


@pytest.fixture(scope="module")
def sized():
    """With plans for classes of GPU, of sizes and of features, and a second entry."""
    weights = normal(np.random.default_rng(0), 64, 256)
    model = parse("(float[N, 64] x) => (float[N, 256] y) { h = MatMul(x, w) y = Softmax(h) }", w=weights)
    twice = parse("(float[2] a) => (float[2] b) { b = Add(a, a) }")
    return gpuconv.convert(model, dims={"N": (1, 4096)}, entries={"twice": twice}), weights


ROWS = """const rows = (n) => ({ x: { data: new Float32Array(64 * n).fill(1), shape: [n, 64] } });
    const first = async (outputs) => Array.from((await outputs).y.data.subarray(0, 256));"""


def assert_softmax(result, weights):
    powers = np.exp(weights.sum(0, np.float64))
    assert error(np.asarray(result), powers / powers.sum()) < 1e-4


def test_the_adapter_and_the_options_choose_the_plan(visit, sized):
    cases = [
        ("nvidia", {}, "discrete", ["subgroups"]),
        ("qualcomm", {"features": []}, "mobile", []),
        ("nvidia", {"gpu": "mobile", "features": ["subgroups"]}, "mobile", ["subgroups"]),
        ("", {"features": ["shader-f16"]}, "integrated", []),
    ]
    found, refusals, twice = script(
        visit(sized[0].files(), before=AS_HARDWARE),
        f"""{ROWS} const found = [];
        for (const [value, options] of {[list(case[:2]) for case in cases]}) {{
            Object.defineProperty(GPUAdapterInfo.prototype, "vendor", {{ value, configurable: true }});
            const model = await load("./", options);
            found.push([await first(model.run(rows(1))), model.gpu, model.variant]);
            await model.dispose();
        }}
        const wrong = [{{ gpu: "toaster" }}, {{ entry: "thrice" }}];
        const model = await load("./", {{ entry: "twice" }});
        const {{ b }} = await model.run({{ a: {{ data: Float32Array.of(1, 2), shape: [2] }} }});
        const twice = [model.inputs[0].name, [...b.data]];
        return [found, await Promise.all(wrong.map((options) => failure(load("./", options)))), twice];""",
    )
    for (result, gpu, variant), (_, _, wanted, features) in zip(found, cases, strict=True):
        assert (gpu, wanted in variant["gpus"], variant["features"]) == (wanted, True, features)
        assert_softmax(result, sized[1])
    assert "GPU toaster" in refusals[0] and "only main, twice" in refusals[1]
    assert twice == ["a", [2, 4]]


def test_a_plan_is_fetched_and_allocated_when_first_used_and_only_written_bytes_are_mapped(visit, sized):
    seen = script(
        visit(sized[0].files(), before=AS_HARDWARE + SPY),
        f"""{ROWS} let now = {{ plans: 0, made: 0, mapped: 0 }};
        const seen = [now];
        spy(globalThis, "fetch", (_, url) => void (now.plans += /plan-/.test(url)));
        spy(GPUDevice.prototype, "createBuffer", (_, {{ size }}) => void (now.made += size));
        spy(GPUBuffer.prototype, "mapAsync", (_, mode, offset, bytes) => void (now.mapped += bytes));
        const model = await load("./", {{ cache: false }});
        for (const n of [1, 16, 1, 12]) {{
            seen.push((now = {{ plans: 0, made: 0, mapped: 0 }}));
            await model.run(rows(n));
        }}
        return seen;""",
    )
    assert [each["plans"] for each in seen] == [0, 1, 1, 0, 0]
    assert [each["mapped"] for each in seen] == [0, *(4 * 256 * n for n in (1, 16, 1, 12))]
    loading, one, sixteen, *again = (each["made"] for each in seen)
    assert (loading, again) == (sized[1].nbytes, [0, 0])
    assert 0 < one < sixteen < 4 * 256 * 400  # the largest run's output alone has 4,096 rows


@pytest.mark.parametrize("target", TARGETS)
def test_calls_are_in_flight_together_and_an_input_may_change_at_once(page, target):
    results, most = script(
        page,
        f"""const model = await load("./", {{ targets: ["{target}"] }});
        let [flying, most] = [0, 0];
        for (const [prototype, name] of [[GPUBuffer.prototype, "mapAsync"], [{GL}, "fenceSync"]])
            spy(prototype, name, () => void (most = Math.max(most, ++flying)));
        spy(GPUBuffer.prototype, "unmap", () => void flying--), spy({GL}, "deleteSync", () => void flying--);
        const [{{ data, shape }}, x, results] = [inputs.x, [...inputs.x.data], []];
        for (const loses of [false, true]) {{
            const runs = [1, 2, 4].map(async (scale) => {{
                data.set(x.map((value) => value * scale));
                return (await y(model)).map((value) => value / scale); // the model is linear
            }});
            data.fill(NaN), (shape[0] = 1);
            if (loses) model.device?.destroy();
            results.push([await Promise.all(runs), most]);
            shape[0] = 2;
        }}
        return [results.flatMap(([ys]) => ys), results[0][1]];""",
    )
    assert_right(*results)
    assert most == (0 if target == "wasm" else 3)
