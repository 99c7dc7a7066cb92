"""Tensor lists and tensor arrays.

A tensor array is changed in place, but a graph threads a `flow` value through its operators to order them. Here
that value is the array's content, and the handle goes unused.

`element_dtype`, `dtype` and `element_shape` describe the elements, and matter only where there are none.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuconv.importers.arguments import integer, size_from_data
from gpuconv.importers.tensorflow.arguments import element
from gpuconv.importers.tensorflow.tensor_list import TensorList
from gpuconv.importers.tfjs.graph.operators import OPERATORS, Dims
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32, DType
from gpuconv.ir.expr import Expr, as_index, const, index_value
from gpuconv.ir.index import Index
from gpuconv.ir.shape import Shape
from gpuconv.nn import movement

_LENGTH = "the length of the list"


def op(*names: str) -> Any:
    return OPERATORS.op(*names, structured=True)


def _index(given: Value) -> Expr:
    return const(integer(given, "the index"), INT32) if given.is_constant else element(given)


def _complete(sizes: Sequence[Index | None] | None) -> Shape | None:
    known = tuple(size for size in sizes or () if size is not None and ix.low(size) >= 0)
    return known if sizes is not None and len(known) == len(sizes) else None


def _blank(element_shape: Value, dtype: DType, length: Index = 0) -> TensorList:
    """A shape of unknown rank is the scalar -1."""
    sizes = list(map(as_index, element_shape.elements("the shape of an element")))
    return TensorList(element_shape.builder, dtype, length, _complete(sizes))


def _with_parts(items: TensorList, x: Value, lengths: Value) -> TensorList:
    for place, part in enumerate(movement.split(x, 0, lengths.indices("the lengths"))):
        items = items.write(const(place, INT32), part)
    return items


@op("EmptyTensorList")
def empty(element_shape: Value, most: Value, *, element_dtype: DType) -> TensorList:
    return _blank(element_shape, element_dtype)


@op("TensorListReserve")
def reserve(element_shape: Value, length: Value, *, element_dtype: DType) -> TensorList:
    return _blank(element_shape, element_dtype, size_from_data(length, _LENGTH))


@op("TensorListFromTensor")
def from_tensor(x: Value, element_shape: Value, *, element_dtype: DType) -> TensorList:
    return _blank(element_shape, element_dtype).holding(x)


@op("TensorListScatter", "TensorListScatterV2")
def scatter(
    x: Value, indices: Value, element_shape: Value, length: Value | None = None, *, element_dtype: DType
) -> TensorList:
    least = 0 if length is None else size_from_data(ops.maximum(length, 0), _LENGTH)
    return _blank(element_shape, element_dtype, least).scatter(indices, x)


@op("TensorListSplit")
def split(x: Value, element_shape: Value, lengths: Value, *, element_dtype: DType) -> TensorList:
    return _with_parts(_blank(element_shape, element_dtype), x, lengths)


@op("TensorListSetItem")
def set_item(
    items: TensorList, index: Value, x: Value, *, element_dtype: DType, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    return replace(items, grows=resize_if_index_out_of_bounds).write(_index(index), x)


@op("TensorListGetItem")
def get_item(items: TensorList, index: Value, element_shape: Value, *, element_dtype: DType) -> Value:
    return items.read(_index(index))


@op("TensorListPushBack")
def push(items: TensorList, x: Value, *, element_dtype: DType) -> TensorList:
    return replace(items, grows=True).write(index_value(items.length, INT32), x)


@op("TensorListPopBack")
def pop(items: TensorList, element_shape: Value, *, element_dtype: DType) -> tuple[TensorList, Value]:
    last = items.read(index_value(items.length - 1, INT32))
    return items.resized(ix.maximum(items.length - 1, 0)), last


@op("TensorListResize")
def resize(items: TensorList, length: Value) -> TensorList:
    return items.resized(size_from_data(length, _LENGTH))


@op("TensorListGather")
def gather(items: TensorList, indices: Value, element_shape: Value, *, element_dtype: DType) -> Value:
    return items.gather(indices)


@op("TensorListStack")
def stack(items: TensorList, element_shape: Value, *, element_dtype: DType, num_elements: int = -1) -> Value:
    if num_elements != -1:
        message = f"the list has {items.length} elements, not {num_elements}"
        items.builder.require_equal(items.length, num_elements, message)
    return items.stacked()


@op("TensorListConcat", "TensorListConcatV2")
def concat(items: TensorList, *shapes: Value, element_dtype: DType, element_shape: Dims = None) -> Value:
    return items.concatenated()


@op("TensorListLength")
def length_of(items: TensorList) -> Value:
    return items.builder.full((), items.length, INT32)


@op("TensorArrayV3")
def array(
    length: Value,
    *,
    dtype: DType,
    dynamic_size: bool = False,
    element_shape: Dims = None,
    identical_element_shapes: bool = False,
    clear_after_read: bool = True,  # only frees memory
    tensor_array_name: str = "",
) -> tuple[TensorList, TensorList]:
    items = TensorList(length.builder, dtype, size_from_data(length, _LENGTH), _complete(element_shape), dynamic_size)
    return items, items


@op("TensorArrayWriteV3")
def array_write(handle: object, index: Value, x: Value, flow: TensorList) -> TensorList:
    return flow.write(_index(index), x)


@op("TensorArrayScatterV3")
def array_scatter(handle: object, indices: Value, x: Value, flow: TensorList) -> TensorList:
    return flow.scatter(indices, x)


@op("TensorArraySplitV3")
def array_split(handle: object, x: Value, lengths: Value, flow: TensorList) -> TensorList:
    return _with_parts(flow, x, lengths)


@op("TensorArrayReadV3")
def array_read(handle: object, index: Value, flow: TensorList, *, dtype: DType) -> Value:
    return flow.read(_index(index))


@op("TensorArrayGatherV3")
def array_gather(
    handle: object, indices: Value, flow: TensorList, *, dtype: DType, element_shape: Dims = None
) -> Value:
    return flow.gather(indices)


@op("TensorArrayConcatV3")
def array_concat(handle: object, flow: TensorList, *, dtype: DType, element_shape_except0: Dims = None) -> Value:
    return flow.concatenated()


@op("TensorArraySizeV3")
def array_size(handle: object, flow: TensorList) -> Value:
    return length_of(flow)


@op("TensorArrayCloseV3")
def array_close(handle: object) -> list[Value]:
    return []
