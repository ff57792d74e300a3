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
        ({"a": [[1.0] * 3]}, TypeError, "a is a list; pass a Numba, NumPy, CuPy or PyTorch array"),
        ({"a": SimpleNamespace(__array_namespace__=None)}, TypeError, r"no result of that kind .* `to_device\(a\)`"),
        ({"b": None}, TypeError, "b is a NoneType"),
        ({"b": np.ma.array(B)}, TypeError, "b is a masked array"),
        ({"kernel": "cublas"}, ValueError, "kernel='cublas' is unknown; use None or one of 'wgmma', 'mma', .* 'simt'"),
        ({"config": {"tile": 64}}, TypeError, "config={'tile': 64} is not a Config"),
        ({"kernel": "wgmma", "config": simt.Config()}, TypeError, "not a Config of the wgmma kernel"),
        ({"stream": "main"}, TypeError, "stream='main' is not a stream"),
    ],
)
def test_bad_arguments(function, arguments, error, message):
    with pytest.raises(error, match=message) as caught:
        function(**{"a": A, "b": B} | arguments)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.npy", "pass either two .npy files or --shape"),
        ("a.npy missing.npy", "No such file.*missing.npy"),
        ("a.npy text.npy", "text.npy is not a .npy file"),
        ("a.npy raw.npy", "raw.npy holds raw 2-byte values; name their type with --dtype"),
        ("a.npy a.npy", "3 columns must match b's 2 rows"),
        ("--dtype float7", "--dtype has the unsupported type float7"),
        ("--kernel cublas", "kernel='cublas' is unknown"),
    ],
)
def test_bad_command_lines(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("raw.npy", B.astype(BF16))
    Path("text.npy").write_text("1,2,3")
    with pytest.raises(SystemExit, match=message):
        cli.main(["run", *arguments.split()])
