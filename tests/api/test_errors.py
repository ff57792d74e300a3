"""Bad input gets one clear error."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import BF16, F32

import numbagemm as ng
from numbagemm import cli
from numbagemm.kernels import simt

A, B = np.ones((2, 3), F32), np.ones((3, 4), F32)
INTEGERS = {"a": A.astype(int), "b": B.astype(int)}


@pytest.mark.parametrize("function", [ng.matmul, ng.plan])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"b": A}, ValueError, r"a has shape \(2, 3\) and b has shape \(2, 3\).*3 columns must match b's 2 rows"),
        ({"transpose_b": True}, ValueError, r"b has shape \(4, 3\), after any transpose"),
        ({"a": np.ones((5, 2, 3)), "b": np.ones((6, 3, 4))}, ValueError, "leading axes must be equal or 1"),
        ({"a": F32.type(1)}, ValueError, "a is a scalar"),
        ({"a": A[0], "transpose_a": True}, ValueError, "transpose_a=True needs two axes"),
        ({"transpose_a": "N"}, TypeError, "transpose_a='N' is not a flag"),
        ({"out": np.ones((4, 2))}, ValueError, r"out has shape \(4, 2\), and the product has shape \(2, 4\)"),
        ({"a": A[:1], "out": np.ones((2, 4))}, ValueError, r"out has shape \(2, 4\)"),
        ({"out": np.broadcast_to(B[0], (2, 4))}, ValueError, "out is read-only"),
        ({"out": np.ones((2, 4), int)}, TypeError, "out is int64, which cannot hold a product of float32"),
        ({"c": B}, ValueError, r"c has shape \(3, 4\), and must broadcast to .* \(2, 4\)"),
        ({"c": B, "beta": 0}, ValueError, "c has shape"),
        ({"c": np.ones(4, complex)}, TypeError, "c is complex128"),
        ({"beta": 2}, ValueError, "beta=2 has nothing to scale"),
        ({"alpha": np.ones(2)}, TypeError, "alpha=.* is not a number"),
        ({"alpha": 1j}, ValueError, "alpha=1j cannot scale a result of float32"),
        ({**INTEGERS, "alpha": 0.5}, ValueError, "alpha=0.5 cannot scale a result of int64; ask for a float"),
        ({"a": A.astype(object)}, TypeError, "a has the unsupported type object; use one of bool, int8"),
        ({"b": B.astype(np.longdouble)}, TypeError, "b has the unsupported type"),
        ({"out_dtype": "float7"}, TypeError, "out_dtype has the unsupported type float7"),
        ({"a": [[1.0] * 3]}, TypeError, "a is a list; pass a Numba, NumPy, CuPy, PyTorch or JAX array"),
        ({"a": SimpleNamespace(__dlpack__=A.__dlpack__, __dlpack_device__=A.__dlpack_device__)}, TypeError, "the host"),
        ({"b": None}, TypeError, "b is a NoneType"),
        ({"b": np.ma.array(B)}, TypeError, "b is a masked array"),
        (
            {"kernel": "cublas"},
            ValueError,
            "kernel='cublas' is unknown; use None or one of 'wgmma', 'tcgen05', .* 'simt'",
        ),
        ({"config": {"tile": 64}}, TypeError, "config={'tile': 64} is not a Config"),
        ({"kernel": "wgmma", "config": simt.Config()}, TypeError, "not a Config of the wgmma kernel"),
        ({"precision": "low"}, ValueError, "precision='low' is unknown"),
        ({"bias": B[:2]}, ValueError, r"bias has shape \(2, 4\).* pass \(4,\), .* as `c`"),
        ({"bias": B[0, :2]}, ValueError, r"bias has shape \(2,\)"),
        ({"bias": 1.0}, TypeError, "bias is a float; pass a Numba"),
        ({**INTEGERS, "bias": B[0]}, TypeError, "bias is float32, which a result of int64 cannot hold"),
        ({"scale_a": A}, ValueError, r"scale_a has shape \(2, 3\), and a is \(2, 3\).* one number, or \(2, 1\)"),
        ({"scale_b": B[0]}, ValueError, r"scale_b has shape \(4,\), and b is \(3, 4\).* one number, or \(1, 4\)"),
        ({"scale_a": np.ones((5, 1, 1))}, ValueError, r"scale_a has shape \(5, 1, 1\)"),
        ({"scale_a": 1j}, TypeError, "scale_a=1j is complex"),
        ({"scale_out": np.ones(1, complex)}, TypeError, "scale_out is complex128"),
        ({"scale_out": B[0]}, ValueError, r"scale_out has shape \(4,\); pass one number"),
        ({"amax": np.ones(1)}, ValueError, r"amax is float64 of shape \(1,\); pass .* float32 array of one element"),
        ({"amax": F32.type(0)}, ValueError, "amax is read-only"),
        ({"out": B[:2], "amax": B[0, :1]}, ValueError, "amax overlaps out"),
        ({"epilogue": "tanh"}, ValueError, "epilogue='tanh' is unknown; use 'relu'"),
        ({"epilogue": 3}, TypeError, "epilogue=3 is not a function"),
        ({"a": A * 1j, "epilogue": "relu"}, TypeError, "epilogue='relu' is for real numbers"),
        ({"epilogue": "relu", "epilogue_args": (1,)}, TypeError, "epilogue_args has nothing to go to"),
        ({"epilogue": lambda x: x, "epilogue_args": B}, TypeError, "epilogue_args is a ndarray; pass a tuple"),
        ({"epilogue": lambda x, y: x, "epilogue_args": (1,)}, TypeError, r"\(x, y\) does not fit 1 epilogue_args"),
        ({"epilogue": lambda x, at, y: x, "epilogue_args": ("y",)}, TypeError, r"epilogue_args\[0\] is a str"),
        ({"bais": B[0]}, TypeError, "argument 'bais'"),
        ({"stream": "main"}, TypeError, "stream='main' is not a stream"),
    ],
)
def test_bad_arguments(function, arguments, error, message):
    with pytest.raises(error, match=message) as caught:
        function(**{"a": A, "b": B} | arguments)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"offsets": [0, 2, 1]}, ValueError, r"offsets\[2\] is 1; pass offsets that never decrease"),
        ({"offsets": [0, 1, 3]}, ValueError, r"offsets\[2\] is 3; .* up to the 2 rows of a"),
        ({"offsets": [-1, 1, 2]}, ValueError, r"offsets\[0\] is -1"),
        ({"offsets": [1, 2]}, ValueError, r"offsets has shape \(2,\), and b has 2 groups; pass shape \(3,\)"),
        ({"offsets": [0.0, 1, 2]}, TypeError, "offsets is float64; pass integers"),
        ({"offsets": None}, TypeError, "offsets is a NoneType"),
        ({"b": B}, ValueError, r"pass \(rows, K\) and \(groups, K, N\)"),
        ({"out": np.ones((2, 2, 4))}, ValueError, r"out has shape \(2, 2, 4\)"),
        ({"bias": np.ones((3, 1, 4))}, ValueError, r"bias has shape \(3, 1, 4\)"),
    ],
)
def test_bad_groups(arguments, error, message):
    with pytest.raises(error, match=message):
        ng.grouped_matmul(**{"a": A, "b": np.stack([B, B]), "offsets": [0, 1, 2]} | arguments)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dtype": "int8"}, TypeError, "dtype=int8 is not FP8"),
        ({"x": A.astype(int)}, TypeError, "x is int64; pass float16"),
        ({"x": A[0]}, ValueError, r"x has shape \(3,\); pass a matrix"),
        ({"block": 128}, TypeError, "block=128 is not a shape"),
        ({"block": (1, 0)}, ValueError, r"block\[1\]=0 is out of range"),
    ],
)
def test_bad_quantizing(arguments, error, message):
    with pytest.raises(error, match=message):
        ng.quantize(**{"x": A, "dtype": "float8_e5m2"} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.npy", "pass either two .npy files or --shape"),
        ("a.npy missing.npy", "No such file.*missing.npy"),
        ("a.npy text.npy", "text.npy is not a .npy file"),
        ("a.npy raw.npy", "raw.npy holds raw 2-byte values; name their type with --dtype"),
        ("a.npy a.npy", "3 columns must match b's 2 rows"),
        ("a.npy b.npy --out a", "--out a would overwrite the input a.npy"),
        ("a.npy b.npy --out ./b.npy", "would overwrite the input b.npy"),
        ("a.npy b.npy --out nowhere/c", "which is no folder"),
        ("large.npy b.npy --dtype int8", "large.npy holds 100000, which --dtype int8 cannot"),
        ("large.npy b.npy --dtype float16", "large.npy holds 100000, which --dtype float16 cannot"),
        ("large.npy b.npy --dtype float8_e4m3fn", "large.npy holds 100000"),
        ("half.npy b.npy --dtype int32", "half.npy holds 0.5"),
        ("complex.npy b.npy --dtype float32", "complex.npy holds 1j"),
        ("--dtype float7", "--dtype has the unsupported type float7"),
        ("--kernel cublas", "kernel='cublas' is unknown"),
    ],
)
def test_bad_command_lines(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    large = np.full((2, 3), 100_000)
    for name, array in {"a": A, "b": B, "large": large, "half": A / 2, "complex": A * 1j}.items():
        np.save(name, array)
    np.save("raw.npy", B.astype(BF16))
    Path("text.npy").write_text("1,2,3")
    with pytest.raises(SystemExit, match=message):
        cli.main(["run", *arguments.split()])
    assert np.array_equal(np.load("a.npy"), A) and np.array_equal(np.load("b.npy"), B)
