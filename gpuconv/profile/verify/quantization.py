"""What `verify` adds for a quantised bundle: its measures, the limits on them, and the tensors that cost most."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from gpuconv.bundle import Bundle
from gpuconv.calibrate import Calibrator
from gpuconv.profile.codes import MEASURES, spell
from gpuconv.profile.fidelity import Yardstick
from gpuconv.progress import Progress

GATED = {
    "max_kl": "kl",
    "min_top1": "top1",
    "max_perplexity_ratio": "perplexity_ratio",
    "min_cosine": "least_cosine",
}
_USUAL = {"max_kl": 0.5, "min_cosine": 0.9}  # a model that misses these is of little use
_COSTLIEST = 5


def check_quantization(
    bundle: Bundle,
    calibrator: Calibrator,
    yardstick: Yardstick,
    outputs: Sequence[Mapping[str, Any]],
    limits: Mapping[str, float] | None,
    progress: Progress,
) -> dict[str, Any]:
    """Empty `limits` stand for the usual ones. With None, nothing is judged."""
    record = bundle.quantization()
    tensors = [tensor for tensor in record.tensors if tensor.share is not None]
    if record.samples == "none":  # its shares were guessed from the weights alone
        tensors = calibrator.with_shares(tensors, yardstick.samples, progress)
    costliest = sorted((tensor for tensor in tensors if tensor.share), key=lambda tensor: -(tensor.share or 0))
    gates = [_judge(gate, limit, outputs) for gate, limit in (limits or {}).items()]
    if limits is not None and not limits:
        sure = [{key: x for key, x in o.items() if o["kind"] == "logits" or key != "kl"} for o in outputs]
        gates = [_judge(gate, x, sure) for gate, x in _USUAL.items() if any(GATED[gate] in each for each in sure)]
    return {
        "samples": yardstick.describe(),
        "outputs": outputs,
        "gates": gates,
        "costliest": [dataclasses.asdict(tensor) for tensor in costliest[:_COSTLIEST]],
    }


def _judge(gate: str, limit: float, outputs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """By the worst output. Those of an unknown kind count only if no other has that measure."""
    key, sign = GATED[gate], 1 if gate.startswith("max") else -1
    able = [output for output in outputs if key in output]
    if not (able := [output for output in able if output["kind"] != "unknown"] or able):
        others = [name for name, own in GATED.items() if any(own in output for output in outputs)]
        message = f"no output has a measure for {gate}; use {' or '.join(others) or 'max_error'}"
        return {"gate": gate, "status": "refused", "value": None, "limit": limit, "message": message}
    worst = max(able, key=lambda output: float("inf") if output[key] is None else sign * output[key])
    passed = worst[key] is not None and sign * worst[key] <= sign * limit
    relation = "within" if passed else "over" if sign > 0 else "under"
    words = f"{MEASURES[key][0]} of {worst['name']}: {spell(key, worst[key])}"
    message = f"{words} is {relation} the limit of {spell(key, limit)}"
    status = "passed" if passed else "failed"
    return {"gate": gate, "status": status, "value": worst[key], "limit": limit, "message": message}
