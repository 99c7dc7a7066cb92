"""What a conversion is compared with: the format's own runtime, or else the numpy interpreter."""

import dataclasses
import os
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

from gpuconv.errors import ModelError, UsageError, choices
from gpuconv.profile.samples import Arrays
from gpuconv.profile.verify.subject import Subject

KINDS = ("auto", "runtime", "interpreter")
_INTERPRETER = "the numpy interpreter"
_LAST_ON_INTEL_MACS = {"onnxruntime": "3.13", "ai_edge_litert": "3.11"}


@dataclass(frozen=True)
class Reference:
    """`run` gives the outputs, and any further tensors that it is asked for."""

    kind: str
    name: str
    outputs: Arrays
    run: Callable[[Sequence[str]], Arrays]
    note: str = ""


class RefusalError(UsageError):
    """A format's runtime is missing, or cannot run the model."""


def choose_reference(subject: Subject, kind: str = "auto") -> Reference:
    if kind not in KINDS:
        raise UsageError(f"--reference cannot be {kind!r}; {choices(kind, KINDS)}")
    note = ""
    if kind != "interpreter":
        try:
            return _pytorch(subject) if subject.pytorch and not subject.interface.outputs else _own_runtime(subject)
        except RefusalError as refusal:
            if kind == "runtime":
                raise RefusalError(f"{refusal}; use --reference interpreter, or --expected") from None
            note = str(refusal)
    return Reference("interpreter", _INTERPRETER, subject.interpret(), subject.interpret, note)


def _pytorch(subject: Subject) -> Reference:
    """PyTorch gives the outputs. The tensors between, which only a mismatch needs, exist only in the export."""
    if not subject.pytorch or not find_spec("torch"):
        raise RefusalError("PyTorch is not installed (pip install 'gpuconv[export]')")
    try:
        results = subject.pytorch(subject.full_feed)
    except ModelError as error:
        raise RefusalError(str(error)) from None
    outputs = {name: results[name] for name in subject.outputs}

    def run(tensors: Sequence[str]) -> Arrays:
        return choose_reference(dataclasses.replace(subject, pytorch=None)).run(tensors) | outputs

    return Reference("runtime", f"PyTorch {metadata.version('torch')}", outputs, run)


def _own_runtime(subject: Subject) -> Reference:
    if subject.format not in _RUNTIMES:
        raise RefusalError("TF.js has no runtime for Python")
    name, module, execute = _RUNTIMES[subject.format]
    if not find_spec(module):
        fix = "pip install 'gpuconv[verify]'"
        if (sys.platform, platform.machine()) == ("darwin", "x86_64"):
            fix += f"; on an Intel Mac, that has it only up to Python {_LAST_ON_INTEL_MACS[module]}"
        raise RefusalError(f"{name} is not installed ({fix})")

    def run(tensors: Sequence[str]) -> Arrays:
        try:
            return execute(subject, list(dict.fromkeys([*subject.outputs, *tensors])))
        except Exception as error:  # each runtime has exceptions of its own, with no common base
            raise RefusalError(f"{name} cannot run it: {' '.join(str(error).split())[:200]}") from None

    builds = metadata.packages_distributions().get(module)  # onnxruntime comes under several names
    return Reference("runtime", f"{name} {metadata.version(builds[0])}" if builds else name, run(()), run)


def _onnxruntime(subject: Subject, names: list[str]) -> Arrays:
    import onnxruntime

    from gpuconv.profile.verify.onnx_models import extract

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    is_cut = subject.interface.outputs or len(names) > len(subject.outputs)
    model = extract(subject.path, subject.full_feed, names).SerializeToString() if is_cut else str(subject.path)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    taken = {item.name for item in [*session.get_inputs(), *session.get_overridable_initializers()]}
    return dict(zip(names, session.run(names, {k: v for k, v in subject.full_feed.items() if k in taken})))


def _litert(subject: Subject, names: list[str]) -> Arrays:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    feed = {name: array for name, array in subject.full_feed.items() if name not in subject.variables}
    if any(subject.feed[name].any() for name in subject.variables):
        raise ValueError("its variables cannot be given")
    with _quiet():
        runtime = Interpreter(
            str(subject.path),
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        if (keys := subject.interface.outputs) and keys[0] in runtime.get_signature_list():
            runner = runtime.get_signature_runner(keys[0])
            results = [runner(**feed) for _ in range(subject.runs)][-1]
            return {name: results[name] for name in names}
        places = {item["name"]: item["index"] for item in runtime.get_tensor_details()}
        for name, array in feed.items():
            runtime.resize_tensor_input(places[name], array.shape)
        runtime.allocate_tensors()
        for _ in range(subject.runs):
            for name, array in feed.items():
                runtime.set_tensor(places[name], array)
            runtime.invoke()
        return {name: runtime.get_tensor(places[name]) for name in names}


@contextmanager
def _quiet() -> Iterator[None]:
    """LiteRT logs from C++, straight to standard error."""
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


_RUNTIMES = {"onnx": ("onnxruntime", "onnxruntime", _onnxruntime), "tflite": ("LiteRT", "ai_edge_litert", _litert)}
