"""A verification in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console

from gpuconv.profile.codes import describe_samples, measures_table, tensors_table
from gpuconv.profile.terminal import describe_run, facts, plain, spell_variant, table
from gpuconv.profile.verify.difference import spell_error

_NAMES_SHOWN = 12
_CAUSES = {
    "weights": "the rounding of quantised weights",
    "fault": "a fault in a kernel",
    "import": "a difference in importing",
    "overflow": "float16 overflows",
    "rounding": "accumulated rounding",
    "expected": "the saved outputs",
    "bundle": "an altered bundle",
    "state": "the state that a run leaves",
    "variant": "a variant for other devices or sizes",
    "unknown": "not found",
}


def describe_finding(finding: Mapping[str, Any]) -> str:
    return _CAUSES[finding["kind"]] + (f", at node {finding['node']!r}" if finding["node"] else "")


def show_verifications(reports: Sequence[Mapping[str, Any]], out: Console) -> None:
    for report in reports:
        if report is not reports[0]:
            out.print()
        _show(report, out)


def _show(report: Mapping[str, Any], out: Console) -> None:
    reference = report["reference"]
    rows = [("ran", describe_run(report)), ("against", reference["name"])]
    rows += [("", reference["note"])] if reference["note"] else []
    for name, shape in report["inputs"].items():
        if all(shape) or name not in report["made_up"]:  # a decoder's empty cache would fill the screen
            rows.append(("input", f"{name} {shape}" + (", made up" if name in report["made_up"] else "")))
    rows += [("not checked", text) for text in report.get("not_checked", ())]
    out.print(facts(rows))
    out.print()
    listing = table(["output", "shape"], ["error"])
    listing.add_column("result", overflow="fold")
    for output in report["outputs"]:
        result = "ok" if output["passed"] else output["problem"] or "mismatch"
        listing.add_row(plain(output["name"]), str(output["shape"]), spell_error(output["error"]), result)
    out.print(listing)
    out.print()
    if state := report["state"]:
        checked = f"a second run has an error of {spell_error(state['error'])}"
        out.print(facts([("state", f"not checked, since {state['note']}" if state["note"] else checked)]))
        out.print()
    if variants := report.get("variants"):
        out.print(facts(_other_variants(variants)))
        out.print()
    if report["finding"]:
        out.print(facts(_diagnosis(report)))
        out.print()
    verdict = f"the error is {spell_error(report['error'])}, and the tolerance {report['tolerance']:g}"
    verdicts = [(not report["finding"], "without quantising, " * report["unquantized"] + verdict)]
    if measured := report["quantization"]:
        out.print(facts([("quantised", f"against float32, on {describe_samples(measured['samples'])}")]))
        for part in measures_table(measured["outputs"]), tensors_table(measured["costliest"], "costs most"):
            if part.row_count:
                out.print()
                out.print(part)
        out.print()
        verdicts += [(gate["status"] == "passed", plain(gate["message"])) for gate in measured["gates"]]
    for passed, text in verdicts:
        out.print(f"{'passed' if passed else 'FAILED'}: {text}", style="green" if passed else "bold red")


def _other_variants(variants: Sequence[Mapping[str, Any]]) -> list[tuple[str, str]]:
    errors = [variant["error"] for variant in variants if variant["passed"]]
    rows = [("variants", f"{len(errors)} more passed, with errors up to {spell_error(max(errors))}")] if errors else []
    for variant in (variant for variant in variants if not variant["passed"]):
        why = variant["note"] or f"its error is {spell_error(variant['error'])}"
        label = "not checked" if variant["passed"] is None else "mismatch"
        rows.append((label, f"the variant {spell_variant(variant) or 'for the largest sizes'}: {why}"))
    return rows


def _diagnosis(report: Mapping[str, Any]) -> list[tuple[str, str]]:
    finding, keep, part = report["finding"], report["keep_fp32"], report["reproduction"]
    rows = [("cause", _CAUSES[finding["kind"]])]
    if finding["node"]:
        rows.append(("node", finding["node"] + (f" ({finding['operator']})" if finding["operator"] else "")))
    if finding["kernel"]:
        rows.append(("kernel", f"{finding['kernel']}, step {finding['step']}: {_some(finding['fused'])}"))
    rows.append(("why", finding["explanation"]))
    if keep:
        rows += [
            ("keep", f"in float32, these bring the error to {spell_error(keep['error'])}: {_some(keep['nodes'])}"),
            ("add", keep["option"]),
        ]
    elif finding["kind"] in ("rounding", "overflow"):
        rows.append(("next", "if the model's results are good enough, raise --tolerance"))
    if part:
        shows = "shows" if part["confirmed"] else "does not show"
        count = f"{part['nodes']} node" + "s" * (part["nodes"] != 1)
        rows += [("minimal", f"a part of {count} {shows} it, with an error of {spell_error(part['error'])}:")]
        rows += [("", part["command"])]
    return rows


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
