"""The .npy files of `numbagemm run`."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ..core import dtypes

E5M2_AS_SAVED, RAW_BYTES = b"'<f1'", b"'|V1'"  # NumPy saves e5m2 as '<f1', but can read it only as '|V1'


def load(path: str, dtype: Any) -> np.ndarray:
    """The array in a .npy file, converted to `dtype` unless that is None."""
    try:
        array = _read(path)
    except ValueError as error:
        raise ValueError(f"{path} is not a .npy file of numbers ({error}); write it with numpy.save") from None
    if array.dtype.kind == "V" and not array.dtype.names:  # how NumPy saves bfloat16 and e4m3
        if dtype not in (dtypes.BFLOAT16, *dtypes.FP8) or dtype.itemsize != array.itemsize:
            raise ValueError(
                f"{path} holds raw {array.itemsize}-byte values; name their type with --dtype: bfloat16 or FP8"
            )
        return array.view(dtype)
    array = np.asarray(array, dtypes.checked(path, array.dtype))
    return array if dtype is None else _converted(path, array, dtype)


def _read(path: str) -> np.ndarray:
    with open(path, "rb") as file:
        if E5M2_AS_SAVED in (header := file.readline(4096)):
            return np.load(io.BytesIO(header.replace(E5M2_AS_SAVED, RAW_BYTES) + file.read())).view(dtypes.FP8[1])
    return np.asarray(np.lib.format.open_memmap(path, "r"))


def _converted(path: str, array: np.ndarray, dtype: dtypes.DType) -> np.ndarray:
    """`array` as `dtype`. Rounding to a float type is allowed, and any other change of a value raises."""
    with np.errstate(all="ignore"):
        source = array if dtype.kind == "c" else array.real
        converted = (source.astype(np.float32) if source.dtype in dtypes.NARROW_FLOATS else source).astype(dtype)
        overflowed = (np.isfinite(array) != np.isfinite(converted)) | (np.isnan(array) != np.isnan(converted))
        lost = converted != array if dtypes.is_whole(dtype) else overflowed
    if (lost := lost | (source != array) & (array == array)).any():
        raise ValueError(f"{path} holds {array[lost][0]}, which --dtype {dtype} cannot; name a wider type, or none")
    return converted


def target(out: str, inputs: list[str]) -> Path:
    """The checked path of the result's file. As in `numpy.save`, the name gains the suffix .npy."""
    path = Path(out if out.endswith(".npy") else f"{out}.npy")
    if not path.parent.is_dir():
        raise ValueError(f"--out {out} is in {path.parent}, which is no folder; make it, or name another file")
    if path.exists() and any(map(path.samefile, inputs)):
        raise ValueError(f"--out {out} would overwrite the input {path}; name another file")
    return path


def save(path: Path, result: np.ndarray) -> None:
    np.save(path, result.view("V1") if result.dtype in dtypes.FP8 else result)  # .npy has no FP8
