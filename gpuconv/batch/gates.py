"""The limits that a job must stay within."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gpuconv.batch import quantities
from gpuconv.target import format_size

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Gate:
    """`stage` is the stage of a job that measures it."""

    stage: str
    parse: Callable[[str, str], float]
    spell: Callable[[float], str]
    help: str


GATES = {
    "max_error": Gate(
        "verify", quantities.parse_error, "{:.2g}".format, "The largest error, over an output's largest value."
    ),
    "max_kl": Gate("verify", quantities.parse_error, "{:.3g}".format, "The mean KL divergence of logits from float32."),
    "min_top1": Gate("verify", quantities.parse_agreement, "{:.1%}".format, "How often the best logit is float32's."),
    "max_perplexity_ratio": Gate("verify", quantities.parse_ratio, "{:.4g}".format, "Perplexity, over float32's."),
    "min_cosine": Gate(
        "verify", quantities.parse_agreement, "{:.4g}".format, "The least cosine with float32's embeddings."
    ),
    "max_latency_ms": Gate(
        "profile", quantities.parse_milliseconds, "{:.4g} ms".format, "The median time of a run, host to host."
    ),
    "max_first_token_ms": Gate(
        "profile", quantities.parse_milliseconds, "{:.4g} ms".format, "A decoder's time to its first token."
    ),
    "min_prefill": Gate("profile", quantities.parse_pace, "{:.4g} tokens/s".format, "The pace of a decoder's prompt."),
    "min_decode": Gate(
        "profile", quantities.parse_pace, "{:.4g} tokens/s".format, "A decoder's pace, at the depth where it is least."
    ),
    "max_memory": Gate(
        "convert",
        quantities.parse_bytes,
        format_size,
        "Device memory: weights, state, inputs, outputs and intermediates.",
    ),
    "max_download": Gate("convert", quantities.parse_bytes, format_size, "The size of the files that a page loads."),
    "max_regression": Gate(
        "profile", quantities.parse_share, "{:.1%}".format, "How much slower than --baseline a run may really be."
    ),
}


def on_measures(gates: Mapping[str, float]) -> dict[str, str]:
    """Those that `verify --gate` judges."""
    return {name: f"{x:.12g}" for name, x in gates.items() if GATES[name].stage == "verify" and name != "max_error"}


def judge(record: Record, limits: Mapping[str, float], baseline: Record | None) -> list[dict[str, Any]]:
    """A verdict for each gate whose stage has run. Accuracy is judged even without a gate."""
    verdicts = []
    if verification := record["verify"]:
        verdicts.append(_accuracy(verification))
        verdicts += (verification.get("quantization") or {}).get("gates", [])
    values = {
        "max_latency_ms": record["profile"] and record["profile"]["latency_ms"]["median"],
        "max_memory": record["memory_bytes"],
        "max_download": record["download_bytes"],
    }
    for name, value in values.items():
        if name in limits and value is not None:
            verdicts.append(_verdict(name, value, limits[name], value <= limits[name]))
    if record["profile"]:
        verdicts += _generation(record["profile"].get("generation"), limits)
    if "max_regression" in limits and record["profile"]:
        verdicts.append(_regression(record["profile"], limits["max_regression"], baseline))
    return verdicts


def is_failure(verdict: Record) -> bool:
    return verdict["status"] in ("failed", "refused")


def _verdict(name: str, value: float | None, limit: float, passed: bool, words: str = "") -> dict[str, Any]:
    spell = GATES[name].spell
    words = words or ("infinite" if value is None else spell(value))
    side = "under" if name.startswith("min") else "over"
    message = f"{words} is {'within' if passed else side} the limit of {spell(limit)}"
    return {
        "gate": name,
        "status": "passed" if passed else "failed",
        "value": value,
        "limit": limit,
        "message": message,
    }


def _generation(measured: Record | None, limits: Mapping[str, float]) -> Iterator[dict[str, Any]]:
    readers: dict[str, Callable[[Record], float]] = {
        "max_first_token_ms": lambda figures: figures["first_token_ms"],
        "min_prefill": lambda figures: figures["prefill_tokens_per_s"],
        "min_decode": lambda figures: min(step["tokens_per_s"] for step in figures["decode"]),
    }
    for name, limit in ((name, limits[name]) for name in readers if name in limits):
        if measured:
            value = readers[name](measured)
            yield _verdict(name, value, limit, value >= limit if name.startswith("min") else value <= limit)
        else:
            message = "it needs a decoder; add the key context, or remove the gate"
            yield {"gate": name, "status": "refused", "value": None, "limit": limit, "message": message}


def _accuracy(report: Record) -> dict[str, Any]:
    from gpuconv.profile.verify.terminal import describe_finding

    verdict = _verdict("max_error", report["error"], report["tolerance"], not report["finding"])
    verdict["message"] += f", against {report['reference']['name']}" + ", without quantising" * report.get(
        "unquantized", 0
    )
    if report["finding"]:
        verdict["message"] += f": {describe_finding(report['finding'])}"
    if report["keep_fp32"]:
        verdict["message"] += f"; it passes with {report['keep_fp32']['option']}"
    return verdict


def _regression(profile: Record, limit: float, baseline: Record | None) -> dict[str, Any]:
    from gpuconv.profile.compare import IncomparableError, changed_kernels, compare, describe_change
    from gpuconv.profile.terminal import abridged

    unmeasured = {"gate": "max_regression", "value": None, "limit": limit}
    if not baseline:
        return {**unmeasured, "status": "skipped", "message": "no --baseline has a timing of this job"}
    try:
        change = compare(baseline, profile, limit)
    except IncomparableError as error:
        return {**unmeasured, "status": "refused", "message": str(error)}
    verdict = _verdict("max_regression", change["change"], limit, not change["regressed"], describe_change(change))
    if change["verdict"] == "unsure" and change["change"] > limit:
        verdict |= {"status": "unsure", "message": f"{describe_change(change)} may be noise"}
    slower = [kernel for kernel in changed_kernels(change) if kernel["verdict"] in ("slower", "added")]
    if change["regressed"] and slower:
        verdict["message"] += f", most of all in {slower[0]['name']} ({abridged(slower[0]['sources'], 60)})"
    basis = [] if change["basis"] == "latency" else [f"{change['basis']} is compared"]
    verdict["message"] = "; ".join([verdict["message"], *change["notes"], *basis])
    return verdict
