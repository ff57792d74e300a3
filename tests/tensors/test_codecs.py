import numpy as np
import pytest
from support import BF16, F16, F32, rounded, wide

from numbagemm.core import dtypes
from numbagemm.tensors.codecs import codec

E4M3, E5M2 = dtypes.FP8
pytestmark = pytest.mark.filterwarnings("ignore:(invalid value|overflow) encountered")


def patterns(dtype):
    """All of an 8-bit type. Of a 16-bit one, a spread and all near zero, infinity and NaN."""
    bits = np.arange(256**dtype.itemsize)
    return bits[(bits % 7 == 0) | ((bits + 1100) % 2**15 < 2200)].astype(f"u{dtype.itemsize}")


@pytest.mark.parametrize("dtype", dtypes.NARROW_FLOATS, ids=str)
def test_decoding(dtype):
    bits = patterns(dtype)
    decoded, expected = np.array(list(map(codec(dtype).decode, bits))), bits.view(dtype).astype(F32)
    np.testing.assert_array_equal(decoded, expected)
    assert (np.signbit(decoded) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("dtype", dtypes.NARROW_FLOATS, ids=str)
def test_encoding_rounds_once_to_nearest_even(dtype):
    low = patterns(dtype)
    low = low[np.isfinite(low.view(dtype)) & np.isfinite((low + 1).view(dtype))]
    middle, encode = (wide(low.view(dtype)) + wide((low + 1).view(dtype))) / 2, codec(dtype).encode
    assert list(map(encode, wide(low.view(dtype)))) == list(low)
    assert list(map(encode, middle)) == list(low + low % 2)
    # Rounding through float32 would take these two for the tie.
    assert list(map(encode, np.nextafter(middle, 0))) == list(low)
    assert list(map(encode, np.nextafter(middle, 2 * middle))) == list(low + 1)


@pytest.mark.parametrize("dtype", dtypes.NARROW_FLOATS, ids=str)
def test_encoding_the_extremes(dtype):
    values = np.array([np.nan, np.inf, -np.inf, 1e300, -1e39, 1e-300, 5e-324, 464, 465, 65519, 65520])
    encoded = np.array(list(map(codec(dtype).encode, values))).view(dtype)
    np.testing.assert_array_equal(wide(encoded), wide(rounded(values, dtype)))


@pytest.mark.parametrize(
    ("a", "b", "result", "accumulator"),
    [
        (F16, F16, F16, F32),
        (BF16, BF16, BF16, F32),
        (BF16, F16, F32, F32),
        (BF16, "int8", F32, F32),
        (BF16, "int32", "float64", "float64"),
        (E4M3, E5M2, BF16, F32),
        (E4M3, BF16, F32, F32),
        (F16, "int8", F16, F32),
        ("int8", "int8", "int32", "int32"),
        ("uint8", "uint8", "uint8", "int32"),
        ("uint32", "int32", "int64", "int64"),
        ("uint64", "int64", "float64", "float64"),
        ("bool", "bool", "bool", "int32"),
        ("float64", "complex64", "complex128", "complex128"),
    ],
    ids=str,
)
def test_result_and_accumulator_types(a, b, result, accumulator):
    for left, right in (np.dtype(a), np.dtype(b)), (np.dtype(b), np.dtype(a)):
        assert dtypes.default_result(left, right) == result
        assert dtypes.accumulator(left, right, np.dtype(result)) == accumulator
