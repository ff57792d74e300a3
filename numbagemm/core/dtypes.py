"""The number types, and the types of a product's accumulator and result."""

from typing import Any

import ml_dtypes
import numpy as np

DType = np.dtype[Any]

FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
INT8, INT32, INT64, UINT64 = map(np.dtype, ("int8", "int32", "int64", "uint64"))
COMPLEX64, COMPLEX128 = map(np.dtype, ("complex64", "complex128"))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FP8 = (np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2))
NARROW_FLOATS = (FLOAT16, BFLOAT16, *FP8)
SINGLES, DOUBLES = (FLOAT32, COMPLEX64), (FLOAT64, COMPLEX128)
PTX_TYPES = {FLOAT16: "f16", BFLOAT16: "bf16"}  # the 16-bit types that tensor cores multiply
PTX_BYTES = {FP8[0]: "e4m3", FP8[1]: "e5m2", INT8: "s8"}  # the 8-bit types that tensor cores multiply

# The types by kind, from the least general kind to the most. A result may be of a later kind than its inputs.
KINDS: dict[str, tuple[DType, ...]] = {
    "bool": (np.dtype(bool),),
    "integer": tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    "float": (*NARROW_FLOATS, FLOAT32, FLOAT64),
    "complex": (COMPLEX64, COMPLEX128),
}
SUPPORTED = {dtype.name: dtype for members in KINDS.values() for dtype in members}


def checked(argument: str, value: Any) -> DType:
    """The supported dtype that `value` names: a dtype, a scalar type, a name or a `torch.dtype`."""
    try:
        name = np.dtype(value).name
    except TypeError:
        name = str(value).removeprefix("torch.")
    if name not in SUPPORTED:
        raise TypeError(f"{argument} has the unsupported type {name}; use one of {', '.join(SUPPORTED)}")
    return SUPPORTED[name]


def kind(dtype: DType) -> str:
    return next(name for name, members in KINDS.items() if dtype in members)


def is_whole(dtype: DType) -> bool:
    return dtype.kind in "biu"


def real(dtype: DType) -> DType:
    """The type of each part of a complex `dtype`. Any other type is returned as it is."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def holds(result: DType, value: DType) -> bool:
    """Whether storing a `value` as a `result` only rounds or wraps it."""
    return list(KINDS).index(kind(result)) >= list(KINDS).index(kind(value))


def promote(a: DType, b: DType) -> DType:
    """NumPy's promotion, where FP8 and bfloat16 count as float32 in a mix with another type."""
    if a == b:
        return a
    return np.result_type(*(FLOAT32 if dtype in (BFLOAT16, *FP8) else dtype for dtype in (a, b)))


def default_result(a: DType, b: DType, fractional: bool = False, whole: bool = False) -> DType:
    """The type of a new result, when the call names none.

    `fractional` says that a scale or an epilogue may give fractions, and `whole` that an epilogue keeps integers whole.
    """
    product = promote(a, b)
    if a in FP8 and b in FP8:
        return BFLOAT16
    if fractional and is_whole(product):
        return promote(product, FLOAT32)
    return INT32 if product == INT8 or (whole and kind(product) == "bool") else product


def accumulator(a: DType, b: DType, result: DType, fractional: bool = False, whole: bool = False) -> DType:
    if not is_whole(result) or fractional:
        return promote(promote(promote(a, b), result), FLOAT32)
    if whole:  # the epilogue sees the accumulator, which therefore has 64 bits
        return UINT64 if promote(a, b) == UINT64 else INT64
    # The accumulator wraps, so its signedness makes no difference to the bits that are stored.
    return INT32 if result.itemsize <= 4 else INT64
