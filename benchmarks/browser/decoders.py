"""Quantised decoders, beside onnxruntime-web on the same file."""

from pathlib import Path
from typing import Any

import numpy as np

import gpuconv
from benchmarks import llama
from benchmarks.browser.launch import call
from benchmarks.timing import error

PROMPT, STEPS, DEPTHS = 512, 48, (2048, 8192)


def export(name: str, site: Path) -> None:
    llama.write(llama.SHAPES[name], site / "model")


def convert(site: Path, _: str) -> None:
    gpuconv.convert(site / "model", context=llama.CONTEXT, precision="fp16").save(site / "bundle")


def _prompt(name: str) -> list[int]:
    return np.random.default_rng(0).integers(llama.SHAPES[name].words, size=PROMPT).tolist()


def reference(name: str, site: Path) -> None:
    """onnxruntime on the CPU, which computes these operators in float32, with no rounding to 8 bits."""
    import onnx
    import onnxruntime

    shape, model = llama.SHAPES[name], onnx.load(site / "model")
    for attribute in (a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level"):
        attribute.i = 1
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    pasts = [each.name for each in session.get_inputs()[2:]]
    cache, found, total = [np.zeros((1, shape.shared, 0, shape.head), np.float16)] * len(pasts), [], 0
    for tokens in _prompt(name), [1]:
        total += len(tokens)
        feed = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, total), np.int64)}
        logits, *cache = session.run(None, feed | dict(zip(pasts, cache)))
        found.append(logits.ravel())
    np.save(site / "y.npy", found)


def measure(name: str, site: Path, _: object) -> dict[str, Any]:
    shape, depths = llama.SHAPES[name], DEPTHS * (not llama.SHAPES[name].accuracy_level)
    row = call(site, "/pages/decoders.js", "gpuconv", _prompt(name), STEPS, depths)
    for side, steps in ("peer", STEPS // 2), ("peer, matrix", 1):
        row[side] = call(site, "/pages/decoders.js", "onnxruntime", shape._asdict(), _prompt(name), steps, steps == 1)
    for result in row.values():
        result["error"] = error(np.float32(result.pop("logits")), np.load(site / "y.npy"))
    row["shipped"]["memory"] = _memory(shape, site)
    return row


def _memory(shape: llama.Shape, site: Path) -> float:
    """What all plans hold at once with a full cache, over the file and that cache."""
    bundle = gpuconv.load(site / "bundle")
    variants = [v for v in bundle.manifest.all_variants if "discrete" in (v.gpus or ["discrete"])]
    plans = {(v.entry, v.reach): bundle.view(v).plan() for v in variants if len(v.requires.features) < 3}
    pools = {
        (pool.blob, pool.name) if pool.role in ("weights", "state") else (key, number): pool.bytes
        for key, plan in plans.items()
        for number, pool in enumerate(plan.pools)
    }
    cache = 4 * shape.layers * shape.shared * shape.head * llama.CONTEXT
    return sum(pools.values()) / ((site / "model").stat().st_size + cache)


def show(name: str, row: dict[str, Any]) -> None:
    peer, own = row["peer"], row["shipped"]
    print(name)
    for side, r in row.items():
        best = max(peer["prefill"], row["peer, matrix"]["prefill"] * (side == "matrix"))
        gpu = f" ({r['prefill'] / best:.2f}×, GPU {r['prefillGpu']:.1f} ms)" if "peer" not in side else ""
        print(f"  {side:12} prefill {r['prefill']:.0f}{gpu}, error {r['error']:.1e}")
    rates = {key: own[key] for key in ("generate", "sampled", "loop")} | {
        f"at {n}": x for n, x in own["depths"].items()
    }
    shown = ", ".join(f"{key} {rate:.0f} ({rate / peer['loop']:.1f}×)" for key, rate in rates.items())
    print(f"  decode: peer {peer['loop']:.0f}, {shown}; GPU {own['stepGpu']:.2f} ms a step")
    print(f"  holds {own['memory']:.2f}× its file and its cache", flush=True)


def faults(name: str, row: dict[str, Any]) -> list[str]:
    wrong = (side for side in ("shipped", "matrix") if not row[side]["error"] <= row["peer"]["error"])
    return [f"{name} is less exact than the peer: {side}" for side in wrong]
