"""gpuconv as a standard ONNX backend: `prepare(model).run([arrays])`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from gpuconv.api import convert
from gpuconv.errors import InputError, UnsupportedError, UsageError, choices
from gpuconv.importers.onnx.reader import declared_input, read_model
from gpuconv.runtime.session import Session

# ONNX's test runner asks for "CPU", meaning that arrays are passed in the host's memory.
_DEVICES = ("CPU", "GPU")


class Prepared(base.BackendRep):
    """A model that converts itself again whenever the shapes, or the inputs that act as shapes, change."""

    def __init__(self, model: onnx.ModelProto, target: str, adapter: int | str | None, options: dict[str, Any]) -> None:
        self._model, self._target, self._adapter, self._options = read_model(model), target, adapter, options
        graph = model.graph
        settled = {*(tensor.name for tensor in graph.initializer), *(options.get("fix") or ())}
        self._inputs = [declared_input(info) for info in graph.input if info.name not in settled]
        self._outputs = list(options.get("outputs") or (info.name for info in graph.output))
        self._sized = bool(options.get("shapes") or options.get("dims"))  # then the caller has chosen the sizes
        self._fixed: list[str] = []  # the inputs whose values conversion needs
        self._session: Session | None = None
        self._key: object = None
        shapes = [item.shape for item in self._inputs]
        if self._sized or all(shape is not None and all(isinstance(n, int) for n in shape) for shape in shapes):
            self._convert(None)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs come as a list in the model's order, or by name. Outputs can be indexed either way too."""
        if kwargs:
            raise UsageError(f"run takes no option {next(iter(kwargs))!r}; give options to prepare")
        arrays = self._named(inputs)
        if self._session is None or self._key != self._key_for(arrays):
            self._convert(arrays)
        assert self._session
        results = self._session.run({name: array for name, array in arrays.items() if name not in self._fixed})
        return base.namedtupledict("Outputs", self._outputs)(*(results[name] for name in self._outputs))

    def close(self) -> None:
        """Free the device's memory. A later run converts the model again."""
        if self._session:
            self._session.close()
        self._session = None

    def _named(self, inputs: Any) -> dict[str, np.ndarray]:
        names = [item.name for item in self._inputs]
        if not isinstance(inputs, Mapping):
            given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(names):
                raise InputError(f"the model takes {len(names)} input(s), {names}, but {len(given)} were given")
            inputs = dict(zip(names, given))
        if set(inputs) != set(names):
            raise InputError(f"the model takes the inputs {names}, not {list(inputs)}")
        return {name: _array(inputs[name]) for name in names}

    def _key_for(self, arrays: Mapping[str, np.ndarray] | None) -> object:
        """All that a conversion depends on."""
        values = [(arrays[name].shape, arrays[name].dtype, arrays[name].tobytes()) for name in self._fixed if arrays]
        return self._shapes_for(arrays), values

    def _shapes_for(self, arrays: Mapping[str, np.ndarray] | None) -> dict[str, Any]:
        if self._sized:
            return dict(self._options.get("shapes") or {})
        free = [item for item in self._inputs if item.name not in self._fixed]
        return {item.name: item.shape if arrays is None else arrays[item.name].shape for item in free}

    def _convert(self, arrays: Mapping[str, np.ndarray] | None) -> None:
        """Without arrays, this gives up quietly if it turns out to need one."""
        self.close()
        while True:
            fix = {**(self._options.get("fix") or {}), **{name: arrays[name] for name in self._fixed if arrays}}
            options = {"sizes_from_inputs": False, **self._options, "shapes": self._shapes_for(arrays), "fix": fix}
            try:
                bundle = convert(self._model, targets=[self._target], adapter=self._adapter, **options)
                break
            except UnsupportedError as error:
                name = input_to_fix(error)
                if name is None or name in self._fixed:
                    raise
                self._fixed.append(name)
                if arrays is None:
                    return
        self._session, self._key = Session(bundle, self._target, self._adapter), self._key_for(arrays)


class Backend(base.Backend):
    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        *,
        target: str = "webgpu",
        adapter: int | str | None = None,
        **options: Any,
    ) -> Prepared:
        """`adapter` chooses the device. The other options are those of `gpuconv.convert`."""
        if not cls.supports_device(device):
            raise UsageError(f"device cannot be {device!r}; {choices(device, _DEVICES)}, and pick one with adapter=")
        if not isinstance(model, onnx.ModelProto):
            raise UsageError(f"the backend takes an onnx.ModelProto, not {type(model).__name__}; use onnx.load")
        if options.get("state"):
            raise UsageError("the backend returns every output, so it keeps no state; use convert and Session for that")
        return Prepared(model, target, adapter, options)

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
        prepared = cls.prepare(model, device, **options)
        try:
            return prepared.run(inputs)
        finally:
            prepared.close()

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` defaults to the newest. `outputs_info` is not needed, since gpuconv infers it."""
        helper, names = onnx.helper, [name for name in node.input if name]
        if len(inputs) != len(names):
            raise InputError(f"the node takes {len(names)} input(s), {names}, but {len(inputs)} were given")
        arrays = dict(zip(names, map(_array, inputs)))
        infos = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, options.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], node.op_type, infos, results), opset_imports=[opset])
        return cls.run_model(model, arrays, device, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] in _DEVICES


def input_to_fix(error: UnsupportedError) -> str | None:
    """The input whose value a refused conversion asks for."""
    return error.input_to_fix


def _array(data: Any) -> np.ndarray:
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
