"""Reads an ONNX file and its tensors."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.bounds import check_shape, too_deep
from gpuconv.importers.companions import locate, read_bytes
from gpuconv.importers.interface import Declared
from gpuconv.importers.onnx.outline import checked
from gpuconv.ir.dtypes import BFLOAT16, DType

_PACKED_TYPES = {"INT4": (4, True), "UINT4": (4, False), "INT2": (2, True), "UINT2": (2, False)}  # bits, signed


def read_model(model: Any) -> onnx.ModelProto:
    """Parse by content: `onnx.load` trusts the extension, and accepts files that hold no model."""
    name = str(model) if isinstance(model, Path) else "the model"
    if is_file := isinstance(model, Path):
        try:
            model = onnx.ModelProto.FromString(read_bytes(model).data)
        except DecodeError as error:
            if "depth" in str(error).lower():
                raise too_deep() from None
            raise ModelError(f"{name} is cut short or is not an ONNX model; export or download it again") from None
    if not isinstance(model, onnx.ModelProto):
        raise ModelError(f"a model is a path or an onnx.ModelProto, not {type(model).__name__}")
    if not model.graph.output or not model.opset_import:
        raise ModelError(f"{name} is cut short or is not an ONNX model: it has no outputs or no opset; export it again")
    return checked(model, in_place=is_file)


def element_type(code: int) -> DType:
    """The numpy type for a `TensorProto.DataType`."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise ModelError(f"{code} is not an ONNX element type")
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    if dtype != BFLOAT16 and (dtype.kind not in "biuf" or dtype.isbuiltin != 1):
        raise UnsupportedError(f"tensors of type {onnx.TensorProto.DataType.Name(code).lower()} are not supported")
    return dtype


def declared_input(info: onnx.ValueInfoProto) -> Declared:
    if not info.type.HasField("tensor_type"):
        raise UnsupportedError(f"input {info.name!r} is not a tensor; export the model with tensor inputs")
    tensor = info.type.tensor_type
    shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Declared(info.name, element_type(tensor.elem_type), shape)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param if any(letter.isalpha() for letter in dim.dim_param) else None


def read_tensor(tensor: onnx.TensorProto, folder: Path | None) -> np.ndarray:
    """`folder` is where the model lies; external data must lie there too."""
    dtype = element_type(tensor.data_type)
    check_shape(f"tensor {tensor.name!r}", list(tensor.dims))
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return _map_external(tensor, dtype, folder)
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError):
        raise ModelError(f"the data of tensor {tensor.name!r} does not fill its shape {list(tensor.dims)}") from None


def read_codes(tensor: onnx.TensorProto, folder: Path | None) -> np.ndarray:
    """A tensor of 2-bit or 4-bit integers, with a byte for each."""
    bits, signed = _PACKED_TYPES[onnx.TensorProto.DataType.Name(tensor.data_type)]
    check_shape(f"tensor {tensor.name!r}", list(tensor.dims))
    count = math.prod(tensor.dims)
    packed = onnx.TensorProto()
    packed.CopyFrom(tensor)
    packed.data_type, packed.dims[:] = onnx.TensorProto.UINT8, [-(-count * bits // 8)]
    at_top = read_tensor(packed, folder)[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return (at_top.view(np.int8 if signed else np.uint8) >> (8 - bits)).ravel()[:count].reshape(tuple(tensor.dims))


def is_packed(tensor: onnx.TensorProto) -> bool:
    return any(tensor.data_type == getattr(onnx.TensorProto, name, None) for name in _PACKED_TYPES)


def read_sparse(tensor: onnx.SparseTensorProto, folder: Path | None) -> np.ndarray:
    values, indices = read_tensor(tensor.values, folder), read_tensor(tensor.indices, folder)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    except (ValueError, TypeError, IndexError):
        raise ModelError(f"the indices of sparse tensor {tensor.values.name!r} do not fit its shape") from None
    return dense


def _map_external(tensor: onnx.TensorProto, dtype: DType, folder: Path | None) -> np.ndarray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    if folder is None:
        raise ModelError(f"tensor {tensor.name!r} is stored in {location}; pass the model's path instead of the proto")
    path, size = locate(location, folder, "the file of weights"), math.prod(tensor.dims) * dtype.itemsize
    if offset < 0 or 0 < int(entries.get("length", 0)) < size:
        raise ValueError("the range does not hold the tensor")
    data = read_bytes(path, offset, size)
    if len(data) < size:
        raise ModelError(f"{path} ends before tensor {tensor.name!r} does; export or download it again")
    return data.view(dtype).reshape(tuple(tensor.dims))
