"""Tensor lists and tensor arrays. Their lengths and indices are known at conversion, so they reach no kernel.

A tensor array is changed in place, but a graph threads a `flow` value through its operators to order them. Here
that value is the array's content, and the handle goes unused.

`element_dtype`, `dtype` and `element_shape` describe the elements, and matter only where there are none.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tensorflow.arguments import integer, integers
from gpuconv.importers.tensorflow.movement import subscript
from gpuconv.importers.tfjs.graph.operators import OPERATORS, Dims
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import INT32, DType
from gpuconv.nn import movement, recurrent


def op(*names: str) -> Any:
    return OPERATORS.op(*names, structured=True)


@dataclass(frozen=True)
class TensorList:
    builder: Builder
    length: int
    grows: bool = True
    items: Mapping[int, Value] = field(default_factory=dict)

    def read(self, index: int) -> Value:
        if not 0 <= index < self.length:
            raise ModelError(f"index {index} is outside a list of {self.length}")
        if index not in self.items:
            raise UnsupportedError(f"element {index} of the list is read before it is written")
        return self.items[index]

    def write(self, indices: Sequence[int], values: Sequence[Value]) -> "TensorList":
        for index in indices:
            if index < 0 or (index >= self.length and not self.grows):
                raise ModelError(f"index {index} is outside a list of {self.length}")
        items = {**self.items, **dict(zip(indices, values, strict=True))}
        return replace(self, length=max([self.length, *(index + 1 for index in indices)]), items=items)

    def stack(self, indices: Iterable[int]) -> Value:
        if not (values := list(map(self.read, indices))):
            raise UnsupportedError("an empty list cannot be stacked")
        return recurrent.stack(values)

    def concat(self) -> Value:
        return movement.concat(list(map(self.read, range(self.length))), 0)


def _rows(x: Value) -> list[Value]:
    count = ix.fixed(x.shape[0], "the length of a list")
    return [subscript(x, 0, row) for row in (recurrent.times(count) if count else ())]


def _of(builder: Builder, values: Sequence[Value]) -> TensorList:
    return TensorList(builder, len(values), items=dict(enumerate(values)))


@op("EmptyTensorList")
def empty(element_shape: Value, most: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(most.builder, 0)


@op("TensorListReserve")
def reserve(element_shape: Value, length: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(length.builder, integer(length, "the length of a list"))


@op("TensorListFromTensor")
def from_tensor(x: Value, element_shape: Value, *, element_dtype: DType) -> TensorList:
    return _of(x.builder, _rows(x))


@op("TensorListScatter", "TensorListScatterV2")
def scatter(
    x: Value, indices: Value, element_shape: Value, length: Value | None = None, *, element_dtype: DType
) -> TensorList:
    least = 0 if length is None else max(integer(length, "the length of a list"), 0)
    return TensorList(x.builder, least).write(integers(indices, "the indices"), _rows(x))


@op("TensorListSplit")
def split(x: Value, element_shape: Value, lengths: Value, *, element_dtype: DType) -> TensorList:
    return _of(x.builder, movement.split(x, 0, lengths.indices("the lengths")))


@op("TensorListSetItem")
def set_item(
    items: TensorList, index: Value, x: Value, *, element_dtype: DType, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    return replace(items, grows=resize_if_index_out_of_bounds).write([integer(index, "the index")], [x])


@op("TensorListGetItem")
def get_item(items: TensorList, index: Value, element_shape: Value, *, element_dtype: DType) -> Value:
    return items.read(integer(index, "the index"))


@op("TensorListPushBack")
def push(items: TensorList, x: Value, *, element_dtype: DType) -> TensorList:
    return replace(items, grows=True).write([items.length], [x])


@op("TensorListPopBack")
def pop(items: TensorList, element_shape: Value, *, element_dtype: DType) -> tuple[TensorList, Value]:
    return _resized(items, items.length - 1), items.read(items.length - 1)


@op("TensorListResize")
def resize(items: TensorList, length: Value) -> TensorList:
    return _resized(items, integer(length, "the length of a list"))


def _resized(items: TensorList, length: int) -> TensorList:
    return replace(items, length=length, items={index: x for index, x in items.items.items() if index < length})


@op("TensorListGather")
def gather(items: TensorList, indices: Value, element_shape: Value, *, element_dtype: DType) -> Value:
    return items.stack(integers(indices, "the indices"))


@op("TensorListStack")
def stack(items: TensorList, element_shape: Value, *, element_dtype: DType, num_elements: int = -1) -> Value:
    if num_elements not in (-1, items.length):
        raise ModelError(f"the list has {items.length} elements, not {num_elements}")
    return items.stack(range(items.length))


@op("TensorListConcat", "TensorListConcatV2")
def concat(items: TensorList, *shapes: Value, element_dtype: DType, element_shape: Dims = None) -> Value:
    return items.concat()


@op("TensorListLength")
def length_of(items: TensorList) -> Value:
    return items.builder.constant(items.length, INT32)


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
    items = TensorList(length.builder, integer(length, "the length of an array"), dynamic_size)
    return items, items


@op("TensorArrayWriteV3")
def array_write(handle: object, index: Value, x: Value, flow: TensorList) -> TensorList:
    return flow.write([integer(index, "the index")], [x])


@op("TensorArrayScatterV3")
def array_scatter(handle: object, indices: Value, x: Value, flow: TensorList) -> TensorList:
    return flow.write(integers(indices, "the indices"), _rows(x))


@op("TensorArraySplitV3")
def array_split(handle: object, x: Value, lengths: Value, flow: TensorList) -> TensorList:
    parts = movement.split(x, 0, lengths.indices("the lengths"))
    return flow.write(range(len(parts)), parts)


@op("TensorArrayReadV3")
def array_read(handle: object, index: Value, flow: TensorList, *, dtype: DType) -> Value:
    return flow.read(integer(index, "the index"))


@op("TensorArrayGatherV3")
def array_gather(
    handle: object, indices: Value, flow: TensorList, *, dtype: DType, element_shape: Dims = None
) -> Value:
    return flow.stack(integers(indices, "the indices"))


@op("TensorArrayConcatV3")
def array_concat(handle: object, flow: TensorList, *, dtype: DType, element_shape_except0: Dims = None) -> Value:
    return flow.concat()


@op("TensorArraySizeV3")
def array_size(handle: object, flow: TensorList) -> Value:
    return length_of(flow)


@op("TensorArrayCloseV3")
def array_close(handle: object) -> list[Value]:
    return []
