"""Element types. A graph's logical types are numpy's; devices compute in four of them."""

from enum import Enum
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = bool | int | float

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT32 = np.dtype(np.uint32)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)


class Encoding(Enum):
    """How a device's memory holds a tensor's elements. Kernels compute in 32 bits whichever it is."""

    WORD = "word", 32
    FLOAT16 = "float16", 16
    BYTE = "uint8", 8  # of an int32 tensor

    def __init__(self, label: str, bits: int) -> None:
        self.label, self.bits = label, bits


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def device_type(dtype: DType) -> DType:
    """The type in which kernels compute values of a logical type."""
    if is_integer(dtype):
        return UINT32 if dtype.kind == "u" and dtype.itemsize >= 4 else INT32
    return FLOAT32 if is_float(dtype) else BOOL


def storage_type(dtype: DType) -> DType:
    """The type in which a device's memory holds values of a logical type."""
    return UINT32 if dtype == BOOL else device_type(dtype)


def extremes(dtype: DType) -> tuple[Scalar, Scalar]:
    """The least and the greatest value that a device can hold for this type."""
    if is_integer(dtype):
        info = np.iinfo(dtype if dtype.itemsize <= 4 else device_type(dtype))
        return int(info.min), int(info.max)
    return (-np.inf, np.inf) if is_float(dtype) else (False, True)
